tutti_layer(device SOURCES device.cpp fallback.cpp gpus.cpp USES core)
foreach(folder reference cpu cuda)
  add_subdirectory(${folder})
endforeach()
