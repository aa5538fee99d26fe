tutti_layer(master USES worker SOURCES
  binding.cpp callable.cpp crew.cpp holders.cpp loss.cpp repl.cpp resources.cpp selection.cpp state.cpp
  supervise.cpp supervisor.cpp team.cpp transfer.cpp variables.cpp)
target_link_libraries(tutti_master PRIVATE ${CMAKE_DL_LIBS})
