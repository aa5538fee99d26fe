// Kernels for take and scatter-add. A bad index is skipped and noted in the Fault, because a
// device-side assert would leave the process's CUDA context unusable.
#include <algorithm>
#include <bit>

#include "core/message.hpp"
#include "device/cuda/kernels/kernels.hpp"

namespace tutti::detail::cuda {
namespace {

using std::int64_t;

// The one thread that raises the fault then looks for the first bad index by itself. So good
// indices cost nothing more, and the report does not depend on which thread it was.
constexpr const char* check_indices = R"(
  EACH(i64, e, index_count) {
    if (GOOD(indices[e])) continue;
    if (atomicCAS(&fault->raised, 0u, 1u) != 0u) break;
    i64 first = 0;
    while (GOOD(indices[first])) ++first;
    fault->subject = subject;
    fault->index = indices[first];
    fault->length = length;
  })";

// Where the results go: to buffer 2, or to a table of f64 in scratch memory.
struct IndexingOutput {
  DType dtype;
  int base;
};

// Finishes a kernel that checks the indices and then runs `body` on `threads` threads. The body
// reads `in`, which is buffer 0, and writes `out`.
KernelCall indexing(KernelBuilder kernel, const work::Indexing& work, IndexingOutput to,
                    int64_t subject, std::string_view body, int64_t threads) {
  return kernel.type("T", work.dtype)
      .type("Out", to.dtype)
      .type("Index", work.index_dtype)
      .declare("#define GOOD(index) (u64(i64(index)) < u64(length))")
      .pointer("const T* __restrict__ in", 0)
      .pointer("const Index* __restrict__ indices", 1)
      .pointer("Out* out", to.base)
      .pointer("Fault* fault", fault_address)
      .integer("subject", subject)
      .integer("length", work.table.length)
      .integer("inner", work.table.inner)
      .integer("count", work.count)
      .integer("index_count", work.index_count())
      .integer("threads", threads)
      .number("along", DType::boolean, Number(work.along))
      .finish(cat(check_indices, body), blocks_for(std::max(threads, work.index_count())));
}

// Returns a kernel that runs `action` for each value `e`. If `good` is true, `entry` is the value's
// offset in the table.
KernelCall for_each_value(const char* name, const work::Indexing& work, IndexingOutput to,
                          int64_t subject, std::string_view action) {
  const std::string body = cat(R"(
  EACH(i64, e, threads) {
    const i64 row = e / inner, index = indices[along ? e : row % count];
    const i64 entry = plus(row / count * length * inner + e % inner, times(index, inner));
    const bool good = GOOD(index);
    )",
                               action, "\n  }");
  return indexing(KernelBuilder(name), work, to, subject, body,
                  work.table.outer * work.count * work.table.inner);
}

// A deterministic scatter-add. Each entry of the table belongs to one thread, which adds the
// entry's values in order. To use more threads, the entries of a line are dealt out to `groups` of
// them.
KernelCall add_in_order(const work::ScatterAdd& work, IndexingOutput to, int64_t subject) {
  const int64_t lines = work.table.outer * work.table.inner;
  const int64_t wanted =
      std::min({65536 / std::max<int64_t>(lines, 1), work.table.length, work.count});
  const auto groups = static_cast<int64_t>(std::bit_floor<std::uint64_t>(wanted | 1));
  return indexing(KernelBuilder("scatter_add_in_order").integer("groups", groups), work, to,
                  subject,
                  R"(
  EACH(i64, e, threads) {
    const i64 i = e % inner, group = e / inner % groups, o = e / inner / groups;
    for (i64 j = 0; j < count; ++j) {
      const i64 value = (o * count + j) * inner + i, index = indices[along ? value : j];
      if (!GOOD(index) || (index & (groups - 1)) != group) continue;
      Out& entry = out[(o * length + index) * inner + i];
      entry = plus(entry, Out(in[value]));
    }
  })",
                  lines * groups);
}

KernelCall over_wide_table(const char* name, int64_t entries, std::string_view action) {
  KernelCall call = KernelBuilder(name)
                        .pointer("f64* wide", scratch_address)
                        .pointer("f32* out", 2)
                        .integer("entries", entries)
                        .finish(cat("\n  EACH(i64, e, entries) ", action), blocks_for(entries));
  call.scratch = entries * int64_t{sizeof(double)};
  return call;
}

}  // namespace

KernelCalls kernels_for(const work::Take& work, int64_t subject) {
  if (work.index_count() == 0) return {};
  return {
      for_each_value("take", work, {work.dtype, 2}, subject, "out[e] = good ? in[entry] : T(0);")};
}

KernelCalls kernels_for(const work::ScatterAdd& work, int64_t subject, bool deterministic) {
  const auto [outer, length, inner] = work.table;
  const int64_t entries = outer * length * inner;
  // One entry may get all the values, which is too long a sum for f32. The sums are then made in
  // f64, at the price of two more passes over the table.
  const bool wide =
      work.dtype == DType::f32 && work.count > 16 * work::longest_f32_sum && entries > 0;
  const IndexingOutput to{wide ? DType::f64 : work.dtype, wide ? scratch_address : 2};
  KernelCalls calls;
  if (wide) {
    calls = {
        over_wide_table("widen", entries, work.accumulate ? "wide[e] = out[e];" : "wide[e] = 0;")};
  } else if (!work.accumulate) {
    calls = zero_fill(work.dtype, 2, entries);
  }
  if (work.index_count() == 0) return calls;
  // There is no atomic add for bytes. For the other dtypes, the order matters only to floats.
  if (work.dtype == DType::u8 || (deterministic && is_float(work.dtype))) {
    calls.push_back(add_in_order(work, to, subject));
  } else {
    calls.push_back(for_each_value("scatter_add", work, to, subject,
                                   work.dtype == DType::i64
                                       ? "if (good) atomicAdd((u64*)out + entry, u64(in[e]));"
                                       : "if (good) atomicAdd(out + entry, Out(in[e]));"));
  }
  if (wide) calls.push_back(over_wide_table("narrow", entries, "out[e] = f32(wide[e]);"));
  return calls;
}

}  // namespace tutti::detail::cuda
