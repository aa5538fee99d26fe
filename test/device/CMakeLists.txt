# The table of work, and the check of a device against the reference. The GPU tests use it too.
add_library(tutti_work_cases STATIC
  ../support/work_cases.cpp ../support/work_check.cpp ../support/work_elementwise.cpp
  ../support/work_lines.cpp ../support/work_products.cpp ../support/work_for_gpus.cpp
  ../support/work_images.cpp ../support/work_linear_algebra.cpp)
tutti_configure(tutti_work_cases)
# Quicker to build than -O2. No shared header fits it.
target_compile_options(tutti_work_cases PRIVATE $<$<CONFIG:Release>:-Og>)
target_link_libraries(tutti_work_cases PUBLIC tutti_device_reference)

tutti_test(device SOURCES convolution_edges_test.cpp convolution_test.cpp cpu_test.cpp philox_test.cpp
  LINK tutti_device_cpu tutti_work_cases hwy::hwy ${CMAKE_DL_LIBS})
