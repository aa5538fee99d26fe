// Files that other programs wrote.
#pragma once

#include <filesystem>

namespace tutti::test {

// Written by NumPy: see read.cpp.
inline const std::filesystem::path numpy_archive = FIXTURES "/numpy.npz";

}  // namespace tutti::test
