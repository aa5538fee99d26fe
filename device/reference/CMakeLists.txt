tutti_layer(device_reference USES device SOURCES
  device.cpp elementwise.cpp images.cpp linear_algebra.cpp lstm.cpp)
