// npz archives, for a reader that takes what it can of one.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "tutti/array.hpp"

namespace tutti::detail {

using NameFilter = std::function<bool(const std::string& name)>;

// Reads the arrays that `wanted` accepts. One whose elements tutti cannot hold, such as strings, is
// an Error unless `may_skip` accepts it.
std::map<std::string, Array> read_npz(const std::filesystem::path& path, const NameFilter& wanted,
                                      const NameFilter& may_skip);

}  // namespace tutti::detail
