// The kernel for an elementwise program of rows, such as a norm or a softmax.
//
// DEPTH neighbouring threads share a row. They pass along it once for each round of reductions, and
// once more for the outputs. A short row stays in their registers, and a long one is found again in
// the cache. A job is one of `parts` sets of rows. It leaves its share of any column sums in
// scratch memory, for a second kernel to add up.
#include <algorithm>
#include <bit>

#include "device/cuda/kernels/kernels.hpp"
#include "device/cuda/kernels/program_source.hpp"

namespace tutti::detail::cuda {
namespace {

using std::int64_t;
using Program = work::Elementwise;

constexpr const char* reduce_row = R"(
#define REDUCE_ROW(value, op) \
  UNROLLED for (int gap = (DEPTH < 32 ? DEPTH : 32) / 2; gap > 0; gap /= 2) { \
    const f32 other = __shfl_xor_sync(~0u, value, gap); \
    value = op(value, other); \
  } \
  if (DEPTH > 32) { \
    if (lane % 32 == 0) of_warps[threadIdx.x / 32] = value; \
    __syncthreads(); \
    const f32* own = of_warps + (threadIdx.x - lane) / 32; \
    value = own[0]; \
    UNROLLED for (int warp = 1; warp < DEPTH / 32; ++warp) value = op(value, own[warp]); \
    __syncthreads(); \
  })";

constexpr const char* store_columns = R"(
#define STORE_COLUMNS(totals, sums, length) \
  UNROLLED for (int step = 0; step < STEPS; ++step) { \
    UNROLLED for (int k = 0; k < V; ++k) of_threads[threadIdx.x * V + k] = totals[step][k]; \
    __syncthreads(); \
    for (int i = threadIdx.x; i < DEPTH * V && step * DEPTH * V + i < length; i += THREADS) { \
      f32 sum = 0; \
      for (int r = 0; r < height; ++r) sum += of_threads[r * DEPTH * V + i]; \
      sums[i64(part) * length + step * DEPTH * V + i] = sum; \
    } \
    __syncthreads(); \
  })";

// The head of a loop over the thread's packs of the row.
std::string along_row(int axis, bool in_registers) {
  const std::string at = cat("at", axis);
  return cat(in_registers
                 ? cat("    UNROLLED for (int step = 0; step < STEPS; ++step) if (const Index ", at,
                       " = (step * DEPTH + lane) * V; ", at, " < end) {\n")
                 : cat("    _Pragma(\"unroll 4\") for (Index ", at, " = lane * V; ", at, " < end; ",
                       at, " += DEPTH * V) {\n"),
             "    const Index e = row * extent", axis, " + ", at, ";\n");
}

std::string reduction_pass(const Program& program, const std::vector<int>& round,
                           const std::string& loop, ProgramSource& source, KernelBuilder& kernel) {
  std::vector<int> arguments;
  std::string text;
  std::string steps;
  std::string ends;
  for (const int v : round) {
    const auto& [op, argument] = std::get<Program::Reduce>(program.values[v].source);
    const char* type = op == ReduceOp::sum ? "Total" : "f32";
    arguments.push_back(argument);
    kernel.number(cat("identity", v), DType::f32, identity(op, DType::f32));
    text += cat("    ", type, " total", v, " = identity", v, ";\n");
    steps += cat("      total", v, " = ", function_name(op), "(total", v, ", ", type, "(v",
                 argument, "));\n");
    ends += cat("    f32 v", v, " = f32(total", v, ");\n    REDUCE_ROW(v", v, ", ",
                function_name(op), ")\n");
  }
  text += source.per_row_values(arguments);
  text += cat(loop, source.for_pack(arguments, steps), "    }\n", ends);
  for (const int v : round) source.note_defined(v);
  return text;
}

}  // namespace

KernelCalls rows_kernels(const Program& program) {
  KernelBuilder kernel("rows");
  ProgramSource source(program, kernel, false, program.inputs);
  const auto [rows, length, inner] = program.lines;
  const auto sums = static_cast<int>(program.column_sums);
  const int64_t packs = length / source.pack();
  constexpr int64_t enough_parts = 792;  // Two waves on a large GPU.
  // Sums of columns take registers for each step.
  const int64_t wanted_steps = sums > 0 ? 1 : 4;
  const auto depth = static_cast<int64_t>(std::bit_ceil<std::uint64_t>(
      std::clamp<int64_t>(divide_up(packs, wanted_steps), 4, block_threads)));
  const int64_t steps = divide_up(packs, depth);
  const bool in_registers = steps <= 4 || sums > 0;
  const int64_t turns = divide_up(rows, block_threads / depth);
  const int64_t parts =
      sums == 0 ? turns
                : std::max(std::min(turns, enough_parts), divide_up(turns, work::longest_f32_sum));
  kernel.declare(cat("#define DEPTH ", depth, in_registers ? cat("\n#define STEPS ", steps) : ""))
      .type("Total", length / depth > work::longest_f32_sum ? DType::f64 : DType::f32)
      .declare(reduce_row);
  if (sums > 0) kernel.declare(store_columns).resident(3);

  const int last = rank_of(program) - 1;
  std::string starts = sums > 0 ? "  __shared__ f32 of_threads[THREADS * V];\n" : "";
  std::string adds;
  std::string ends;
  const int first_sum = program.inputs + static_cast<int>(program.first_sum());
  for (int s = 0; s < sums; ++s) {
    kernel.pointer(cat("f32* sums", s), scratch_address,
                   s * stride_of_parts({1, parts, length}) * int64_t{sizeof(float)});
    starts += cat("  f32 columns", s, "[STEPS][V] = {};\n");
    adds +=
        cat("      columns", s, "[step][k] += v", program.outputs[program.first_sum() + s], ";\n");
    ends += cat("  STORE_COLUMNS(columns", s, ", sums", s, ", extent", last, ")\n");
  }
  const std::string loop = along_row(last, in_registers);
  std::string body = cat(source.opening(), R"(  __shared__ f32 of_warps[THREADS / 32];
  const int lane = threadIdx.x % DEPTH, height = THREADS / DEPTH;
  for (Index part = blockIdx.x; part < Index(parts); part += gridDim.x) {
)",
                         starts,
                         sums > 0 ? "  for (Index first = part * height; first < Index(rows); "
                                    "first += Index(parts) * height) {"
                                  : "  {\n    const Index first = part * height;",
                         R"(
    const bool live = first + Index(threadIdx.x / DEPTH) < Index(rows);
    const Index row = live ? first + threadIdx.x / DEPTH : 0, end = live ? extent)",
                         last, " : 0;\n", ProgramSource::positions("row", 0, last));
  if (in_registers) {
    body += source.start_holding();
    body += cat(loop, source.load_ahead(), "    }\n");
  }
  for (const std::vector<int>& round : work::find_reduction_rounds(program))
    body += reduction_pass(program, round, loop, source, kernel);
  body += source.per_row_values(program.outputs);
  if (program.full_outputs() > 0 || sums > 0)
    body += cat(loop, source.for_pack_of_outputs(adds), "    }\n");
  for (std::size_t o = program.full_outputs(); o < program.first_sum(); ++o)
    body += cat("    if (live && lane == 0) out", o, "[row] = v", program.outputs[o], ";\n");
  KernelCalls calls{kernel.integer("rows", rows)
                        .integer("parts", parts)
                        .finish(cat(body, "  }\n", ends, "  }"), parts)};
  if (sums > 0) add_sums_of_parts(calls, {1, parts, length}, first_sum, sums);
  return calls;
}

}  // namespace tutti::detail::cuda
