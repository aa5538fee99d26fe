tutti_layer(device_reference USES device SOURCES
  attention.cpp device.cpp elementwise.cpp images.cpp linear_algebra.cpp lstm.cpp)
