#include "collectives/nccl/pre_post_ops.hpp"

namespace tutti::detail::cuda {
namespace {

// Starts a kernel that maps `count` elements from `in`, which is buffer 0, to `out`, buffer 1.
KernelBuilder mapping(const char* name, const char* in, const char* out, std::int64_t count) {
  return KernelBuilder(name).pointer(in, 0).pointer(out, 1).integer("count", count);
}

}  // namespace

KernelCall reorder(DType bits, std::int64_t count, ReduceOp reduce_op, bool keep_nan) {
  const std::int64_t infinity = bits == DType::i32 ? 0x7F800000 : 0x7FF0000000000000;
  const ReduceOp opposite = reduce_op == ReduceOp::max ? ReduceOp::min : ReduceOp::max;
  const Number magnitude = identity(ReduceOp::min, bits);  // All bits but the sign.
  return mapping("reorder_floats", "const T* in", "T* out", count)
      .type("T", bits)
      .number("magnitude", bits, magnitude)
      .number("limit", bits, keep_nan ? Number(infinity) : magnitude)
      .number("winner", bits, identity(opposite, bits))
      .finish(R"(
  EACH(i64, e, count) {
    const T x = in[e];
    out[e] = (x & magnitude) > limit ? winner : x < 0 ? x ^ magnitude : x;
  })",
              blocks_for(count));
}

KernelCall divide(DType dtype, std::int64_t count, int ranks) {
  return mapping("average", "const T* in", "T* out", count)
      .type("T", dtype)
      .number("ranks", dtype, Number(ranks))
      .finish("\n  EACH(i64, e, count) out[e] = in[e] / ranks;", blocks_for(count));
}

// bfloat16 is the upper half of an f32. Adding 0x7FFF and the lowest kept bit carries into that
// half exactly when rounding to the nearest even goes up. A NaN gets its quiet bit instead, so that
// it cannot become an infinity.
KernelCall to_bfloat16(std::int64_t count) {
  return mapping("to_bfloat16", "const u32* in", "unsigned short* out", count)
      .finish(R"(
  EACH(i64, e, count) {
    const u32 x = in[e];
    out[e] = ((x & 0x7FFFFFFF) > 0x7F800000 ? x | 0x400000 : x + 0x7FFF + (x >> 16 & 1)) >> 16;
  })",
              blocks_for(count));
}

KernelCall from_bfloat16(std::int64_t count) {
  return mapping("from_bfloat16", "const unsigned short* in", "u32* out", count)
      .finish("\n  EACH(i64, e, count) out[e] = u32(in[e]) << 16;", blocks_for(count));
}

}  // namespace tutti::detail::cuda
