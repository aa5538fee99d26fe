tutti_layer(hosts USES collectives SOURCES
  all_reduce.cpp compression.cpp launcher.cpp proxy_thread.cpp start_watch.cpp transport.cpp
  world.cpp)
set_source_files_properties(compression.cpp PROPERTIES
  COMPILE_OPTIONS $<$<CONFIG:Release>:-O3> SKIP_PRECOMPILE_HEADERS ON)
