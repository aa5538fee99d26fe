tutti_layer(shmem USES core SOURCES
  arena.cpp board.cpp doorbell.cpp gate.cpp lifeline.cpp mailbox.cpp)
