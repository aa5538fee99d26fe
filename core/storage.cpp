#include "core/storage.hpp"

#include <cstdlib>

#include "core/machine.hpp"
#include "core/message.hpp"
#include "core/shape.hpp"

namespace tutti::detail {

std::shared_ptr<void> allocate(std::size_t bytes) {
  if (bytes >= large_allocation) require_memory(bytes);
  void* data = bytes < alignment ? std::malloc(bytes + 1)
                                 : std::aligned_alloc(alignment, round_up(bytes, alignment));
  if (data == nullptr) {
    fail("out of memory: the system refused ", byte_size(static_cast<double>(bytes)),
         "; use smaller arrays, or raise `ulimit -v`");
  }
  return {data, [](void* block) { std::free(block); }};
}

Array wrap(DType dtype, Shape shape, std::shared_ptr<void> data, bool shared) {
  if (shape.size() > max_axes) {
    fail("an array may have at most ", max_axes, " axes, not ", shape.size());
  }
  Array array;
  Access::dtype(array) = dtype;
  Access::size(array) = element_count(shape);
  Access::shape(array) = std::move(shape);
  Access::mapped(array) = is_file_mapping(data);
  Access::data(array) = std::move(data);
  Access::shared(array) = shared;
  return array;
}

Array uninitialized(DType dtype, Shape shape) {
  auto data = allocate(byte_count(dtype, shape));
  return wrap(dtype, std::move(shape), std::move(data));
}

void pick_rows(void* to, const void* from, std::span<const std::int64_t> indices,
               std::size_t bytes) {
  if (bytes == 0) return;
  const auto row = [&](std::size_t i) {
    return static_cast<const std::byte*>(from) + static_cast<std::size_t>(indices[i]) * bytes;
  };
  // Shuffled rows each miss the cache, and the hardware cannot guess the next one.
  constexpr std::size_t rows_ahead = 4;
  const std::size_t prefetched = std::min<std::size_t>(bytes, 1024);
  for (std::size_t i = 0; i < indices.size(); ++i) {
    if (i + rows_ahead < indices.size()) {
      for (std::size_t at = 0; at < prefetched; at += alignment) {
        __builtin_prefetch(row(i + rows_ahead) + at);
      }
    }
    std::memcpy(static_cast<std::byte*>(to) + i * bytes, row(i), bytes);
  }
}

}  // namespace tutti::detail
