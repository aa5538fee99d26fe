target_sources(tutti_command PRIVATE
  data/archive.cpp data/folder.cpp data/labels.cpp data/published.cpp
  data/samples.cpp data/synthetic.cpp)
