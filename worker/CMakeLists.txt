tutti_layer(worker USES compile collectives device_reference device_cpu SOURCES
  executor.cpp memory.cpp plan.cpp rank.cpp serve.cpp user_code.cpp)
