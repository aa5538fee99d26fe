# Writes pages.cpp, whose main runs the page that its argument names. A page's blocks of C++ are the
# body of one function, in order. A block may instead be a whole program.
cmake_minimum_required(VERSION 3.22)
include(${CMAKE_CURRENT_LIST_DIR}/blocks.cmake)

set(includes "#include <chrono>\n#include <iostream>\n#include <tutti/tutti.hpp>\n")
foreach(page IN LISTS PAGES)
  file(READ ${page} text)
  cmake_path(GET page STEM name)
  string(APPEND bodies "if (page == \"${page}\") {\n")
  next_block(cpp)
  while(DEFINED block)
    string(REGEX MATCHALL "#include [^\n]*" wanted "${block}")
    list(JOIN wanted "\n" wanted)
    string(APPEND includes "${wanted}\n")
    string(REGEX REPLACE "#include [^\n]*|namespace tt = tutti;|int main\\(\\)" "" block "${block}")
    string(APPEND bodies "#line 1 \"${name}.cpp\"\n${block}\n")  # So that output may cite a line.
    next_block(cpp)
  endwhile()
  string(APPEND bodies "}\n")
endforeach()
file(WRITE pages.cpp "${includes}namespace tt = tutti;\n"
  "int main(int, char** argv) {\nconst std::string page = argv[1];\n${bodies}}\n")
