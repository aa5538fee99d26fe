// Reads part of an npz archive, for callers that can do without some of its arrays.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "tutti/array.hpp"

namespace tutti::detail {

using NameFilter = std::function<bool(const std::string& name)>;

// Reads the arrays whose names `wanted` accepts. An array whose elements tutti cannot hold, such as
// strings, is an Error unless `may_skip` accepts its name.
std::map<std::string, Array> read_npz(const std::filesystem::path& path, const NameFilter& wanted,
                                      const NameFilter& may_skip);

}  // namespace tutti::detail
