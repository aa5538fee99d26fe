tutti_layer(device SOURCES device.cpp gpus.cpp USES core)
target_link_libraries(tutti_device PRIVATE ${CMAKE_DL_LIBS})
set_source_files_properties(gpus.cpp PROPERTIES
  COMPILE_DEFINITIONS TUTTI_PLUGIN_VERSION="${PROJECT_VERSION}")
foreach(folder reference cpu cuda)
  add_subdirectory(${folder})
endforeach()
