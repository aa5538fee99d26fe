tutti_layer(nn SOURCES init.cpp linear.cpp module.cpp optimizer.cpp rules.cpp USES master)
