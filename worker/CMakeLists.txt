tutti_layer(worker USES compile collectives device_reference device_cpu SOURCES
  rank.cpp serve.cpp user_code.cpp backend/gpu_backend.cpp plan/loaded_schedule.cpp plan/plan.cpp
  run/blocked_update.cpp run/call_frame.cpp run/commit.cpp run/executor.cpp run/task.cpp
  thunks/all_to_all.cpp thunks/collectives.cpp thunks/compute.cpp thunks/cpu_offload.cpp
  thunks/load.cpp thunks/scan.cpp thunks/shared.cpp thunks/user_kernel.cpp
  trace/nan_checker.cpp trace/observer.cpp)
