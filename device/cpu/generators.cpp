// Iota and Uniform, which compute each element from its position in the whole batch.
#include "device/cpu/launch.hpp"

namespace tutti::detail::cpu {

using std::int64_t;

namespace {

std::unique_ptr<Launch> prepare_indexed(const work::Uniform& work, Context& context) {
  return launch_of([w = work, random = context.kernels.random(work.dtype),
                    &micro_batch = context.micro_batch](Buffers io) {
    const auto [outer, length, inner] = w.extents;
    const auto* rows = static_cast<const std::uint64_t*>(io[0]);
    auto* out = static_cast<std::byte*>(io[1]);
    for (int64_t o = 0; o < outer; ++o) {
      for (int64_t r = 0; r < length; ++r, out += inner * size_of(w.dtype)) {
        random(out, micro_batch.random_key, w.ordinal, (o * w.team_rows + rows[r]) * inner, inner,
               w.threshold);
      }
    }
  });
}

}  // namespace

std::unique_ptr<Launch> prepare(const work::Iota& work, Context& context) {
  return launch_of([w = work, &micro_batch = context.micro_batch](Buffers io) {
    int64_t first = 0;
    if (w.rows_before == work::RowsBefore::in_worker)
      first = w.per_row * micro_batch.first_in_worker;
    if (w.rows_before == work::RowsBefore::in_team) first = w.per_row * micro_batch.first_in_team;
    with_type(w.dtype, [&]<class T>(T) {
      auto* out = static_cast<T*>(io[0]);
      for (int64_t i = 0; i < w.count; ++i) out[i] = convert<T>(first + i);
    });
  });
}

std::unique_ptr<Launch> prepare(const work::Uniform& work, Context& context) {
  if (work.indexed) return prepare_indexed(work, context);
  return launch_of([w = work, random = context.kernels.random(work.dtype),
                    &micro_batch = context.micro_batch](Buffers io) {
    const int64_t first_row = w.per_row ? micro_batch.first_in_team : 0;
    // If this micro-batch has all the rows, the positions of the whole output are consecutive.
    const bool joined = w.team_rows == w.extents.length;
    const int64_t runs = joined ? 1 : w.extents.outer;
    const int64_t count = (joined ? w.extents.outer : 1) * w.extents.length * w.extents.inner;
    for (int64_t o = 0; o < runs && count > 0; ++o) {
      random(static_cast<std::byte*>(io[0]) + o * count * size_of(w.dtype), micro_batch.random_key,
             w.ordinal, (o * w.team_rows + first_row) * w.extents.inner + w.first, count,
             w.threshold);
    }
  });
}

}  // namespace tutti::detail::cpu
