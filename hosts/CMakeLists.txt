tutti_layer(hosts USES collectives SOURCES
  all_reduce.cpp launcher.cpp proxy_thread.cpp start_watch.cpp transport.cpp world.cpp)
