// Feeding arbitrary bytes to a file reader.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/array.hpp"

namespace tutti::test {

using Reader = std::vector<Array> (*)(const std::filesystem::path& path);
// By the names of the folders in seeds/.
const std::map<std::string, Reader>& readers();

// Whether the reader took the bytes. It may refuse them only by an Error that names the file: any
// other exception is passed on.
bool feed(Reader reader, std::string_view bytes);

}  // namespace tutti::test
