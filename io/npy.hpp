// The npy format, which npz archives also hold.
#pragma once

#include <string>

#include "io/input.hpp"

namespace tutti::detail {

Array read_npy(Input& input);
std::string npy_header(const Array& array);  // The array's own bytes follow it.

}  // namespace tutti::detail
