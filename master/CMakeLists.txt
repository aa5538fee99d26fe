tutti_layer(master USES io worker SOURCES
  binding.cpp callable.cpp crew.cpp holders.cpp loss.cpp profile.cpp resources.cpp selection.cpp
  state.cpp supervise.cpp supervisor.cpp team.cpp timeline.cpp transfer.cpp variables.cpp watch.cpp)
target_link_libraries(tutti_master PRIVATE ${CMAKE_DL_LIBS})
