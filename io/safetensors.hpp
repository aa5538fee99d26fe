// Reads a single safetensors file. A model may be sharded over several, which model_files.cpp
// reads.
#pragma once

#include <map>
#include <string>

#include "io/input.hpp"

namespace tutti::detail {

bool starts_as_safetensors(std::string_view start);
std::map<std::string, Array> read_safetensors(Input& input);

}  // namespace tutti::detail
