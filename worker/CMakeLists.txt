tutti_layer(worker USES compile collectives device_reference device_cpu SOURCES
  exchanges.cpp executor.cpp memory.cpp plan.cpp rank.cpp router.cpp serve.cpp user_code.cpp)
