// Generates one fused kernel for each elementwise program. This file deals the elements out to the
// threads, for each form of program, and program_source.hpp writes what a thread does with them.
// Sums are added in a fixed order, so the bits are the same on every run.
#include <algorithm>
#include <bit>

#include "device/cuda/kernels/kernels.hpp"
#include "device/cuda/kernels/program_source.hpp"

namespace tutti::detail::cuda {
namespace {

using std::int64_t;
using Program = work::Elementwise;

constexpr int warp_threads = 32;

int rank_of(const Program& program) { return static_cast<int>(program.shape.size()); }

KernelCall plain_kernel(Program program) {
  if (program.shape.empty()) work::insert_axis(program, 0);
  KernelBuilder kernel("elementwise");
  ProgramSource source(program, kernel, false, program.inputs);
  const int64_t packs = element_count(program.shape) / source.pack();
  std::string body = cat(
      source.opening(), "  EACH(Index, pack, packs) {\n    const Index e = pack * V;\n",
      ProgramSource::positions("e", 0, rank_of(program)), source.per_row_values(program.outputs));
  body += cat(source.for_pack_of_outputs(), "  }");
  return kernel.integer("packs", packs).finish(body, blocks_for(packs));
}

// DEPTH neighbouring threads share a row. They pass along it once for each round of reductions, and
// once more for the outputs. The later passes find the row in the cache.
KernelCall rows_kernel(const Program& program) {
  KernelBuilder kernel("rows");
  ProgramSource source(program, kernel, false, program.inputs);
  const auto [rows, length, inner] = program.lines;
  const int64_t packs = length / source.pack();
  const auto depth = static_cast<int64_t>(
      std::bit_ceil<std::uint64_t>(std::clamp<int64_t>(divide_up(packs, 4), 4, block_threads)));
  kernel.declare(cat("#define DEPTH ", depth))
      .type("Total", length / depth > work::longest_f32_sum ? DType::f64 : DType::f32)
      .declare(R"(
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
  })");
  const int last = rank_of(program) - 1;
  const std::string along_row =
      cat("    _Pragma(\"unroll 4\") for (Index at", last, " = lane * V; at", last, " < end; at",
          last, " += DEPTH * V) {\n    const Index e = row * extent", last, " + at", last, ";\n");
  std::string body = cat(source.opening(), R"(  __shared__ f32 of_warps[THREADS / 32];
  const int lane = threadIdx.x % DEPTH, height = THREADS / DEPTH;
  for (Index first = blockIdx.x * height; first < Index(rows); first += gridDim.x * height) {
    const bool live = first + Index(threadIdx.x / DEPTH) < Index(rows);
    const Index row = live ? first + threadIdx.x / DEPTH : 0, end = live ? extent)",
                         last, " : 0;\n", ProgramSource::positions("row", 0, last));
  for (const std::vector<int>& round : work::find_reduction_rounds(program)) {
    std::vector<int> arguments;
    std::string steps;
    std::string ends;
    for (const int v : round) {
      const auto& [op, argument] = std::get<Program::Reduce>(program.values[v].source);
      const char* type = op == ReduceOp::sum ? "Total" : "f32";
      arguments.push_back(argument);
      kernel.number(cat("identity", v), DType::f32, identity(op, DType::f32));
      body += cat("    ", type, " total", v, " = identity", v, ";\n");
      steps += cat("      total", v, " = ", function_name(op), "(total", v, ", ", type, "(v",
                   argument, "));\n");
      ends += cat("    f32 v", v, " = f32(total", v, ");\n    REDUCE_ROW(v", v, ", ",
                  function_name(op), ")\n");
    }
    body += source.per_row_values(arguments);
    body += cat(along_row, source.for_pack(arguments, steps), "    }\n", ends);
    for (const int v : round) source.note_defined(v);
  }
  body += source.per_row_values(program.outputs);
  if (program.full_outputs() > 0) body += cat(along_row, source.for_pack_of_outputs(), "    }\n");
  for (std::size_t o = program.full_outputs(); o < program.outputs.size(); ++o)
    body += cat("    if (live && lane == 0) out", o, "[row] = v", program.outputs[o], ";\n");
  return kernel.integer("rows", rows).finish(body + "  }", divide_up(rows, block_threads / depth));
}

// Sums the lines of a program. A job is a tile that is `width` packs wide, and one of `parts` runs
// of its lines. The block's threads stand in `depth` rows, and step down the tile together. With
// several parts, scratch memory gets [sums, outer, parts, inner], and another such kernel adds
// those.
void add_sum_kernels(KernelCalls& calls, work::Coalesced merged, int first_output) {
  constexpr int64_t enough_jobs = 1024;
  const bool is_first = calls.empty();
  Program& program = merged.program;
  const AxisSplit lines = program.lines;
  if (merged.inner_axes == 0) {  // Without inner axes, a pack is a few terms of one sum.
    const int64_t terms =
        is_first && merged.reduced_axes > 0 && program.shape.back() % 4 == 0 ? 4 : 1;
    const int rank = rank_of(program);
    work::insert_axis(program, rank);
    if (terms > 1) {
      program.shape[rank - 1] /= program.shape[rank] = terms;
      work::for_each_load(program, [&](auto& load, DType) {
        load.strides[rank - 1] = (load.strides[rank] = load.strides[rank - 1]) * terms;
      });
      program.lines = {lines.outer, lines.length / terms, terms};
    }
  }
  const auto [outer, length, inner] = program.lines;
  KernelBuilder kernel("sums");
  ProgramSource source(program, kernel, !is_first, first_output);
  const int64_t packs = inner / source.pack();
  const int64_t tiles = divide_up(packs, is_first ? warp_threads : 4);
  const int64_t width = divide_up(packs, tiles);
  const int64_t depth = block_threads / width;
  const int64_t steps = divide_up(length, depth);
  const int64_t wanted = std::min(enough_jobs / (outer * tiles), steps / 8);
  const int64_t parts = is_first ? std::max(wanted, divide_up(steps, work::longest_f32_sum)) : 1;
  const bool is_last = parts == 1 && inner == lines.inner;
  const int64_t partials = outer * parts * inner;
  const int64_t stride = static_cast<int64_t>(round_up(partials, 4));  // From one sum to the next.

  const DType stored = program.output_dtype(program.full_outputs());
  const auto stored_bytes = static_cast<int64_t>(size_of(stored));

  std::string starts;
  std::string adds;
  std::string ends;
  const auto sums = static_cast<int>(program.reduced_outputs);
  const int first_sum = first_output + static_cast<int>(program.full_outputs());
  Program second{{lines.outer, partials / lines.outer / lines.inner, lines.inner},
                 0,
                 {},
                 {},
                 Program::Form::sums};
  for (int s = 0; s < sums; ++s) {
    kernel.pointer(cat("Sum* sums", s), is_last ? first_sum + s : scratch_address,
                   is_last ? 0 : s * stride * stored_bytes);
    starts += cat("    Total total", s, "[V] = {};\n");
    adds += cat("      total", s, "[k] += v", program.outputs[program.full_outputs() + s], ";\n");
    ends += cat("    STORE_SUM(total", s, ", sums", s, ")\n");
    second.values.push_back({stored, Program::Load{0, s * stride, dense_strides(second.shape)}});
    second.outputs.push_back(s);
  }
  kernel.type("Sum", stored).type("Total", is_first ? DType::f32 : DType::f64).declare(R"(
#define STORE_SUM(total, sums) \
  UNROLLED for (int k = 0; k < V; ++k) shared[thread * V + k] = total[k]; \
  __syncthreads(); \
  if (thread < width * V && left + thread < inner) { \
    f64 sum = 0; \
    for (int r = 0; r < depth; ++r) sum += shared[r * width * V + thread]; \
    sums[(i64(o) * parts + part) * inner + left + thread] = Sum(sum); \
  } \
  __syncthreads();)");
  const int inner_axis = merged.outer_axes + merged.reduced_axes;
  std::string body = cat(source.opening(), R"(  __shared__ Total shared[THREADS * V];
  const int thread = threadIdx.x, depth = THREADS / Index(width);
  for (Index job = blockIdx.x; job < Index(jobs); job += gridDim.x) {
    const Index left = job % Index(tiles) * Index(width) * V, i = left + thread % Index(width) * V;
    const Index part = job / Index(tiles) % Index(parts), o = job / Index(tiles) / Index(parts);
    const Index end = thread < width * depth && i < inner ? length : 0;
)",
                         starts, ProgramSource::positions("o", 0, merged.outer_axes),
                         ProgramSource::positions("i", inner_axis, rank_of(program)),
                         R"(    _Pragma("unroll 2")
    for (Index j = part * depth + thread / Index(width); j < end; j += Index(parts) * depth) {
    const Index e = (o * Index(length) + j) * Index(inner) + i;
)",
                         ProgramSource::positions("j", merged.outer_axes, inner_axis),
                         source.per_row_values(program.outputs));
  body += cat(source.for_pack_of_outputs(adds), "    }\n", ends, "  }");
  const int64_t jobs = outer * parts * tiles;
  calls.push_back(kernel.integer("length", length)
                      .integer("inner", inner)
                      .integer("width", width)
                      .integer("tiles", tiles)
                      .integer("parts", parts)
                      .integer("jobs", jobs)
                      .finish(body, jobs));
  if (is_last) return;
  calls.back().scratch = std::max<int64_t>(scratch_bytes, sums * stride * stored_bytes);
  second.lines = {second.shape[0], second.shape[1], second.shape[2]};
  second.reduced_outputs = sums;
  add_sum_kernels(calls, work::Coalesced(second), first_sum);
}

}  // namespace

void add_sum_of_parts(KernelCalls& calls, int64_t parts, int64_t count, int output) {
  calls.back().scratch = std::max<int64_t>(scratch_bytes, parts * count * int64_t{sizeof(float)});
  const Program sum{{parts, count},
                    0,
                    {{DType::f32, Program::Load{0, 0, {count, 1}}}},
                    {0},
                    Program::Form::sums,
                    {1, parts, count},
                    1};
  add_sum_kernels(calls, work::Coalesced(sum), output);
}

KernelCalls kernels_for(const work::Elementwise& work) {
  KernelCalls calls;
  if (element_count(work.shape) == 0) {
    for (std::size_t o = work.full_outputs(); o < work.outputs.size(); ++o) {
      for (KernelCall& call : zero_fill(work.output_dtype(o), work.inputs + static_cast<int>(o),
                                        work.lines.outer * work.lines.inner))
        calls.push_back(std::move(call));
    }
    return calls;
  }
  const work::Coalesced merged(work);
  if (work.form == Program::Form::plain) return {plain_kernel(merged.program)};
  if (work.form == Program::Form::rows) return {rows_kernel(merged.program)};
  add_sum_kernels(calls, merged, work.inputs);
  return calls;
}

}  // namespace tutti::detail::cuda
