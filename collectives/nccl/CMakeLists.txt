# This is part of the CUDA plugin. It needs only NCCL's header, and loads the library at run time.
add_library(tutti_nccl STATIC communicator.cpp pre_post_ops.cpp comm_handle.cpp)
tutti_configure(tutti_nccl)
target_precompile_headers(tutti_nccl REUSE_FROM tutti_core)
target_include_directories(tutti_nccl SYSTEM PUBLIC ${TUTTI_NCCL_INCLUDE_DIR})
target_link_libraries(tutti_nccl PUBLIC tutti_cuda_parts)
