find_package(Boost 1.74 REQUIRED)

tutti_layer(shmem SOURCES arena.cpp board.cpp doorbell.cpp gate.cpp mailbox.cpp USES core)
target_link_libraries(tutti_shmem PRIVATE Boost::headers)
