find_package(Boost 1.74 REQUIRED)

tutti_layer(shmem USES core SOURCES
  arena.cpp board.cpp doorbell.cpp gate.cpp lifeline.cpp mailbox.cpp)
target_link_libraries(tutti_shmem PRIVATE Boost::headers)
