tutti_layer(collectives USES shmem device SOURCES
  peer_transport.cpp reduce_blocks.cpp gpu.cpp hierarchical.cpp shared_memory.cpp staged.cpp)
set_source_files_properties(reduce_blocks.cpp PROPERTIES
  COMPILE_OPTIONS $<$<CONFIG:Release>:-O3> SKIP_PRECOMPILE_HEADERS ON)

if(TARGET tutti_cuda_parts)
  add_subdirectory(nccl)
endif()
