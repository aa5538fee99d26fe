// NumPy's npy format for one array, as the readers and writers of npz archives need it.
#pragma once

#include <string>

#include "io/input.hpp"

namespace tutti::detail {

Array read_npy(Input& input);
std::string npy_header(const Array& array);  // In a file, the array's own bytes follow it.

}  // namespace tutti::detail
