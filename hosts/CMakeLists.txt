tutti_layer(hosts USES collectives SOURCES
  all_reduce.cpp launcher.cpp proxy_thread.cpp init_watchdog.cpp transport.cpp world.cpp)
