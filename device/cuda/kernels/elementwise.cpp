// Generates one fused kernel for each elementwise program. This file deals the elements out to the
// threads, for plain programs and for sums, as rows.cpp does for rows, and program_source.hpp
// writes what a thread does with them. Sums are added in a fixed order, so the bits are the same on
// every run.
#include <algorithm>
#include <bit>

#include "device/cuda/kernels/kernels.hpp"
#include "device/cuda/kernels/program_source.hpp"

namespace tutti::detail::cuda {
namespace {

using std::int64_t;
using Program = work::Elementwise;

constexpr int warp_threads = 32;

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
  const int64_t stride = stride_of_parts({outer, parts, inner});

  const DType stored = program.output_dtype(program.full_outputs());
  const auto stored_bytes = static_cast<int64_t>(size_of(stored));

  std::string starts;
  std::string adds;
  std::string ends;
  const auto sums = static_cast<int>(program.reduced_outputs);
  const int first_sum = first_output + static_cast<int>(program.full_outputs());
  for (int s = 0; s < sums; ++s) {
    kernel.pointer(cat("Sum* sums", s), is_last ? first_sum + s : scratch_address,
                   is_last ? 0 : s * stride * stored_bytes);
    starts += cat("    Total total", s, "[V] = {};\n");
    adds += cat("      total", s, "[k] += v", program.outputs[program.full_outputs() + s], ";\n");
    ends += cat("    STORE_SUM(total", s, ", sums", s, ")\n");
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
  if (!is_last)
    add_sums_of_parts(calls, {lines.outer, partials / lines.outer / lines.inner, lines.inner},
                      first_sum, sums, stored);
}

}  // namespace

int64_t stride_of_parts(AxisSplit parts) {
  return static_cast<int64_t>(round_up(parts.outer * parts.length * parts.inner, 4));
}

void add_sums_of_parts(KernelCalls& calls, AxisSplit parts, int output, int sums, DType dtype) {
  const int64_t stride = stride_of_parts(parts);
  calls.back().scratch =
      std::max(scratch_bytes, sums * stride * static_cast<int64_t>(size_of(dtype)));
  Program program{{parts.outer, parts.length, parts.inner}, 0, {}, {}, Program::Form::sums, parts};
  for (int s = 0; s < sums; ++s) {
    program.values.push_back({dtype, Program::Load{0, s * stride, dense_strides(program.shape)}});
    program.outputs.push_back(s);
  }
  program.reduced_outputs = sums;
  add_sum_kernels(calls, work::Coalesced(program), output);
}

KernelCalls kernels_for(const work::Elementwise& work) {
  KernelCalls calls;
  if (element_count(work.shape) == 0) {
    for (std::size_t o = work.full_outputs(); o < work.outputs.size(); ++o) {
      for (KernelCall& call : zero_fill(work.output_dtype(o), work.inputs + static_cast<int>(o),
                                        work.form == Program::Form::rows && o >= work.first_sum()
                                            ? work.lines.length
                                            : work.lines.outer * work.lines.inner))
        calls.push_back(std::move(call));
    }
    return calls;
  }
  const work::Coalesced merged(work);
  if (work.form == Program::Form::plain) return {plain_kernel(merged.program)};
  if (work.form == Program::Form::rows) return rows_kernels(merged.program);
  add_sum_kernels(calls, merged, work.inputs);
  return calls;
}

}  // namespace tutti::detail::cuda
