tutti_layer(device_reference SOURCES device.cpp elementwise.cpp images.cpp USES device)
