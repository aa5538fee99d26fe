tutti_layer(worker USES compile collectives device_reference device_cpu SOURCES
  exchanges.cpp executor.cpp memory.cpp nan_hunt.cpp observer.cpp plan.cpp rank.cpp recordings.cpp
  router.cpp serve.cpp step_view.cpp user_code.cpp)
