tutti_layer(shmem USES core SOURCES
  arena.cpp control_block.cpp doorbell.cpp proxy_queues.cpp lifeline.cpp mailbox.cpp)
