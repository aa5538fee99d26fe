tutti_layer(master USES io hosts worker SOURCES
  allotment.cpp binding.cpp call_commands.cpp callable.cpp collectives.cpp crew.cpp deed.cpp
  function.cpp gpu_assignment.cpp holders.cpp hosts.cpp inheritance.cpp job_signals.cpp loss.cpp
  profile.cpp resources.cpp selection.cpp solo.cpp state.cpp supervise.cpp supervisor.cpp team.cpp
  timeline.cpp transfer.cpp variables.cpp variants.cpp watch.cpp)
target_link_libraries(tutti_master PRIVATE ${CMAKE_DL_LIBS})
