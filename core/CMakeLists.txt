tutti_layer(core SOURCES
  array.cpp array_print.cpp dtype.cpp fast_paths.cpp helper.cpp interruption.cpp machine.cpp
  mapped_file.cpp message.cpp own_descriptor.cpp plugin.cpp process.cpp shape.cpp
  storage.cpp summary.cpp)
target_link_libraries(tutti_core PUBLIC Boost::headers PRIVATE ${CMAKE_DL_LIBS})
target_sources(tutti_core PRIVATE half.cpp)
target_link_libraries(tutti_core PRIVATE Eigen3::Eigen)
set_source_files_properties(half.cpp PROPERTIES  # -O3 vectorises its loops.
  COMPILE_OPTIONS $<$<CONFIG:Release>:-O3> SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(plugin.cpp PROPERTIES
  COMPILE_DEFINITIONS TUTTI_PLUGIN_VERSION="${PROJECT_VERSION}")
