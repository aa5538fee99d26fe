#include "collectives/nccl/fixups.hpp"

namespace tutti::detail::cuda {

KernelCall reorder(DType bits, std::int64_t count, ReduceOp reduce_op, bool keep_nan) {
  const std::int64_t infinity = bits == DType::i32 ? 0x7F800000 : 0x7FF0000000000000;
  const ReduceOp opposite = reduce_op == ReduceOp::max ? ReduceOp::min : ReduceOp::max;
  const Number magnitude = identity(ReduceOp::min, bits);
  return KernelBuilder("reorder_floats")
      .type("T", bits)
      .pointer("const T* in", 0)
      .pointer("T* out", 1)
      .integer("count", count)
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
  return KernelBuilder("average")
      .type("T", dtype)
      .pointer("const T* in", 0)
      .pointer("T* out", 1)
      .integer("count", count)
      .number("ranks", dtype, Number(ranks))
      .finish("\n  EACH(i64, e, count) out[e] = in[e] / ranks;", blocks_for(count));
}

KernelCall to_bfloat16(std::int64_t count) {
  return KernelBuilder("to_bfloat16")
      .pointer("const u32* in", 0)
      .pointer("unsigned short* out", 1)
      .integer("count", count)
      .finish(R"(
  EACH(i64, e, count) {
    const u32 x = in[e];
    out[e] = ((x & 0x7FFFFFFF) > 0x7F800000 ? x | 0x400000 : x + 0x7FFF + (x >> 16 & 1)) >> 16;
  })",
              blocks_for(count));
}

KernelCall from_bfloat16(std::int64_t count) {
  return KernelBuilder("from_bfloat16")
      .pointer("const unsigned short* in", 0)
      .pointer("u32* out", 1)
      .integer("count", count)
      .finish("\n  EACH(i64, e, count) out[e] = u32(in[e]) << 16;", blocks_for(count));
}

}  // namespace tutti::detail::cuda
