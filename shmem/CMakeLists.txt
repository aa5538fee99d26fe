tutti_layer(shmem USES core SOURCES
  arena.cpp control_block.cpp doorbell.cpp proxy_queues.cpp liveness_mutex.cpp mailbox.cpp
  snapshot.cpp)
