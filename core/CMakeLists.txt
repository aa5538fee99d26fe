tutti_layer(core SOURCES
  array.cpp array_print.cpp dtype.cpp machine.cpp message.cpp process.cpp shape.cpp storage.cpp)
