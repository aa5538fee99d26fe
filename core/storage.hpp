// The library's view of an Array as raw memory: allocating it, wrapping it, and copying its bytes.
#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>

#include "core/access.hpp"
#include "core/dtype.hpp"
#include "core/mapped_file.hpp"
#include "tutti/array.hpp"

namespace tutti::detail {

// Returns uninitialised memory that is private to this process. A block of `alignment` bytes or
// more is aligned to that. Throws Error if the machine lacks the memory.
std::shared_ptr<void> allocate(std::size_t bytes);

// Returns an array over `data`, which must be large enough. `shared` says that it is in the arena.
Array wrap(DType dtype, Shape shape, std::shared_ptr<void> data, bool shared = false);
Array uninitialized(DType dtype, Shape shape);

// Returns a pointer that owns nothing, for an array over memory that outlives it.
inline std::shared_ptr<void> borrowed(void* data) { return {std::shared_ptr<void>(), data}; }

inline std::byte* data_of(const Array& array) {
  if (array.is_mapped()) check_file_is_whole(array);
  return static_cast<std::byte*>(Access::data(array).get());
}
inline std::size_t bytes_of(const Array& array) {
  return static_cast<std::size_t>(array.size()) * size_of(array.dtype());
}

// A memcpy that allows null pointers when there is nothing to copy, and `to` equal to `from`.
inline void copy_bytes(void* to, const void* from, std::size_t bytes) {
  if (bytes != 0 && to != from) std::memcpy(to, from, bytes);
}

// Gathers rows: row `indices[i]` of `from` is copied to row i of `to`. A row has `bytes` bytes.
void pick_rows(void* to, const void* from, std::span<const std::int64_t> indices,
               std::size_t bytes);

}  // namespace tutti::detail
