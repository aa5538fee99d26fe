tutti_layer(device_reference SOURCES device.cpp elementwise.cpp USES device)
