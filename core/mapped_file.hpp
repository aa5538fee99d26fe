// The memory of an array that lies in a file. The mapping is private, so writes never reach the
// file. To touch a page beyond the file's end would kill the process with SIGBUS, so the library
// checks the size whenever it takes the address of such an array's elements.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "tutti/array.hpp"

namespace tutti::detail {

// Maps the first `size` bytes, which must be more than none. `name` is for messages.
std::shared_ptr<void> map_file(int descriptor, std::size_t size, const std::string& name);
bool is_file_mapping(
    const std::shared_ptr<void>& data);  // Whether it shares one that map_file made.

// These take a mapped array.
void check_file_is_whole(const Array& array);
// Has the kernel start to read these rows, unless they seem to be in memory already.
void read_ahead(const Array& array, std::span<const std::int64_t> indices);

}  // namespace tutti::detail
