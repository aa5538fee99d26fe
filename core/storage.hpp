// Arrays as raw memory, for the library's own use.
#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>

#include "core/access.hpp"
#include "core/dtype.hpp"
#include "tutti/array.hpp"

namespace tutti::detail {

// Aligned, uninitialised memory of this process. Throws Error if the machine lacks it.
std::shared_ptr<void> allocate(std::size_t bytes);

// An array over `data`, which must be large enough.
Array wrap(DType dtype, Shape shape, std::shared_ptr<void> data, bool shared = false);
Array uninitialized(DType dtype, Shape shape);

// A pointer that owns nothing, for arrays over memory that outlives them.
inline std::shared_ptr<void> borrowed(void* data) { return {std::shared_ptr<void>(), data}; }

inline std::byte* data_of(const Array& array) {
  return static_cast<std::byte*>(Access::data(array).get());
}
inline std::size_t bytes_of(const Array& array) {
  return static_cast<std::size_t>(array.size()) * size_of(array.dtype());
}

// memcpy, but null pointers are allowed when there is nothing to copy.
inline void copy_bytes(void* to, const void* from, std::size_t bytes) {
  if (bytes != 0 && to != from) std::memcpy(to, from, bytes);
}

// Copies the listed rows of `from`, each of `bytes`, to consecutive rows of `to`.
void pick_rows(void* to, const void* from, std::span<const std::int64_t> indices,
               std::size_t bytes);

}  // namespace tutti::detail
