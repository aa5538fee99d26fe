# tutti_plugin(name LIBRARY...) builds libtutti_<name>.so from <name>.cpp. The plugin is put beside
# libtutti, which looks for it there.
function(tutti_plugin name)
  set(target tutti_${name})
  add_library(${target} MODULE ${name}.cpp version.cpp)
  tutti_configure_library(${target})
  target_compile_definitions(${target} PRIVATE TUTTI_PLUGIN_VERSION="${PROJECT_VERSION}")
  target_link_libraries(${target} PRIVATE ${ARGN})
  target_link_options(${target} PRIVATE LINKER:--as-needed LINKER:--exclude-libs,ALL)
  set_target_properties(${target} PROPERTIES DEFINE_SYMBOL "")
  install(TARGETS ${target} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endfunction()

if(TARGET tutti_cuda_parts)
  tutti_plugin(cuda tutti_cuda_parts tutti_nccl)
endif()

set(MPI_CXX_SKIP_MPICXX ON)  # Only the C interface is used.
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_FOUND)
  tutti_plugin(mpi tutti_core MPI::MPI_CXX)
else()
  message(STATUS "No MPI: tutti will run on one host, and refuse to start under a launcher")
endif()
