tutti_layer(master USES io hosts worker SOURCES
  cluster/cluster.cpp cluster/cores.cpp cluster/device_assignment.cpp
  memory/constant_pool.cpp memory/device_memory.cpp memory/gpu_memory.cpp
  process/diagnostics.cpp process/fork_safety.cpp process/helper_main.cpp
  process/job_signals.cpp process/supervisor.cpp
  process/supervisor_main.cpp process/watchdog.cpp process/worker_pool.cpp
  process/worker_processes.cpp runtime.cpp trace/profile.cpp trace/timeline.cpp trace/tracer.cpp
  variables/access.cpp variables/collectives.cpp variables/reader.cpp variables/relocation.cpp
  variables/census.cpp variables/row_mover.cpp variables/views.cpp
  variables/store.cpp variables/tasks.cpp variables/transaction.cpp call/batch.cpp
  call/batch_buffers.cpp call/binding.cpp
  call/callable.cpp call/commands.cpp call/executable.cpp call/fitting.cpp call/function.cpp
  call/plan_choice.cpp call/solo.cpp call/next_batch.cpp row_selection.cpp team.cpp team_state.cpp)
find_path(TUTTI_HWLOC_INCLUDE_DIR hwloc.h REQUIRED)
find_library(TUTTI_HWLOC_LIBRARY hwloc REQUIRED)
target_include_directories(tutti_master SYSTEM PRIVATE ${TUTTI_HWLOC_INCLUDE_DIR})
target_link_libraries(tutti_master PRIVATE ${CMAKE_DL_LIBS} ${TUTTI_HWLOC_LIBRARY})
