tutti_test(shmem SOURCES arena.cpp mailbox.cpp LINK tutti_shmem)
