tutti_layer(device_reference SOURCES device.cpp elementwise.cpp images.cpp lstm.cpp USES device)
