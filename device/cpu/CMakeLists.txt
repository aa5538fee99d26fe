option(TUTTI_WITH_ONEDNN "Use oneDNN for bf16 and some f32 convolutions, if it is installed" ON)

# One copy of the inner loops for each vector width. These flags rule out the precompiled header.
tutti_layer(device_cpu_kernels SOURCES image_kernels.cpp kernels.cpp USES core OWN_FLAGS)
target_link_libraries(tutti_device_cpu_kernels PRIVATE hwy::hwy)
set_target_properties(tutti_device_cpu_kernels PROPERTIES UNITY_BUILD OFF)  # Self-including.
# Nothing here relaxes IEEE results: it lets loops with sqrt, floor or a choice be vectorised.
target_compile_options(tutti_device_cpu_kernels PRIVATE
  $<$<NOT:$<CONFIG:Debug>>:-O3> -ffp-contract=off -fno-math-errno -fno-trapping-math)
if(TUTTI_SANITIZE)
  # With a check on each index and pointer, these unrolled loops take minutes to compile. A stray
  # access is still caught by AddressSanitizer.
  set(unchecked alignment,bounds,null,object-size,pointer-overflow,signed-integer-overflow)
  set_source_files_properties(image_kernels.cpp kernels.cpp eigen_matmul.cpp linear_algebra.cpp
    PROPERTIES COMPILE_OPTIONS "-Og;-fno-sanitize=${unchecked}" SKIP_PRECOMPILE_HEADERS ON)
endif()

tutti_layer(device_cpu USES device device_cpu_kernels SOURCES
  attention.cpp bytecode_compiler.cpp device.cpp draw.cpp eigen_matmul.cpp elementwise.cpp
  generators.cpp indexing.cpp line_programs.cpp depthwise_convolution.cpp
  matmul.cpp pooling.cpp reductions.cpp sorting.cpp tiling.cpp convolution.cpp
  convolution_fixups.cpp direct_convolution.cpp im2col_convolution.cpp winograd_convolution.cpp)
set_source_files_properties(convolution_fixups.cpp pooling.cpp im2col_convolution.cpp
  PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS "-ftree-vectorize;-fno-trapping-math")
target_sources(tutti_device_cpu PRIVATE linear_algebra.cpp)  # Slow, so it is compiled on its own.
set_source_files_properties(linear_algebra.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(tutti_device_cpu PRIVATE Eigen3::Eigen)

# oneDNN's own CMake package would also demand the OpenCL headers.
find_library(TUTTI_ONEDNN_LIBRARY dnnl)
find_path(TUTTI_ONEDNN_INCLUDE oneapi/dnnl/dnnl.h)
find_package(OpenMP QUIET COMPONENTS CXX)
if(TUTTI_WITH_ONEDNN AND TUTTI_ONEDNN_LIBRARY AND TUTTI_ONEDNN_INCLUDE AND OpenMP_CXX_FOUND)
  target_sources(tutti_device_cpu PRIVATE onednn_convolution.cpp onednn_matmul.cpp)
  target_compile_definitions(tutti_device_cpu PRIVATE HAS_ONEDNN)
  target_include_directories(tutti_device_cpu SYSTEM PRIVATE ${TUTTI_ONEDNN_INCLUDE})
  target_link_libraries(tutti_device_cpu PRIVATE ${TUTTI_ONEDNN_LIBRARY} ${OpenMP_CXX_LIBRARIES})
else()
  message(STATUS "tutti: building without oneDNN")
endif()
