// Depthwise convolution, which cuDNN is slow at. A thread takes a pack of channels at a run of
// neighbouring columns. For each row of the window it loads every pixel that the run needs once,
// and all of them together. Which tap joins which pixel to which column is written into the source.
#include <map>

#include "core/fast_paths.hpp"
#include "device/cuda/kernels/kernels.hpp"

namespace tutti::detail::cuda {
namespace {

using std::int64_t;
using Pass = work::Convolution::Pass;

// A run starts at column `left` of the image that is written, or for the weights' gradient of dy.
// `base` is the matching column of the image that is read, at `line`.
struct Run {
  explicit Run(const work::Convolution& w)
      : is_backward(w.pass == Pass::image_gradient),
        length(is_backward && w.width.stride == 3 ? 3 : 4) {
    for (int64_t r = 0; r < length; ++r) {
      for (int64_t j = 0; j < w.width.taps; ++j) {
        const int64_t shift = j * w.width.dilation - w.width.padding;
        if (!is_backward) {
          uses[r * w.width.stride + shift].emplace_back(r, j);
        } else if ((r - shift) % w.width.stride == 0) {
          uses[(r - shift) / w.width.stride].emplace_back(r, j);
        }
      }
    }
  }

  // Loads the pixels, and runs STEP(r, j, pixel) for each use. Padding adds nothing, not even the
  // NaN of zero times infinity.
  std::string source() const {
    std::string loads;
    std::string steps;
    for (int p = 0; const auto& [offset, pairs] : uses) {
      const std::string inside = cat("if (u64(i64(base + ", offset, ")) < u64(read_width)) ");
      loads += cat("      Pack<T, V> pixel", p, " = {};\n      ", inside, "pixel", p,
                   " = load_pack<V>(line + (base + ", offset, ") * channels, aligned);\n");
      steps += cat("      ", inside, "UNROLLED for (int k = 0; k < V; ++k) {");
      for (const auto& [r, j] : pairs)
        steps += cat(" STEP(", r, ", ", j, ", f32(pixel", p, ".at[k]))");
      steps += " }\n";
      ++p;
    }
    return loads + steps;
  }

  bool is_backward;
  int64_t length;
  std::map<int64_t, std::vector<std::pair<int64_t, int64_t>>> uses;  // By offset from `base`.
};

// `weights` is [taps, channels].
std::string gather_body(const Run& run) {
  return cat(R"(
#define STEP(r, j, pixel) sums[r][k] = fma(pixel, f32(factors[j].at[k]), sums[r][k]);
  const bool aligned = is_aligned<V>(image) && is_aligned<V>(out);
  EACH(Index, thread, count) {
    const Index c = thread % (channels / V) * V, rest = thread / (channels / V);
    const Index left = rest % runs * RUN, row = rest / runs, h = row % height;
    const Index base = BACKWARD ? left / W_STRIDE : left * W_STRIDE;
    f32 sums[RUN][V] = {};
    for (Index i = 0; i < h_taps; ++i) {
      const Index shift = i * h_dilation - h_padding, y = BACKWARD ? (h - shift) / H_STRIDE : h * H_STRIDE + shift;
      if (y < 0 || y >= read_height || (BACKWARD && y * H_STRIDE != h - shift)) continue;
      const T* line = image + (row / height * read_height + y) * read_width * channels + c;
      Pack<T, V> factors[TAPS];
      UNROLLED for (int j = 0; j < TAPS; ++j) factors[j] = load_pack<V>(weights + (i * TAPS + j) * channels + c, true);
)",
             run.source(), R"(    }
    UNROLLED for (int r = 0; r < RUN; ++r) {
      Pack<T, V> result;
      UNROLLED for (int k = 0; k < V; ++k) result.at[k] = T(sums[r][k]);
      if (left + r < width) store_pack(out + (row * width + left + r) * channels + c, result, aligned);
    }
  }
#undef STEP)");
}

// A thread takes one row of taps, over one of `parts` sets of the rows of dy.
std::string weight_gradient_body(const Run& run) {
  return cat(R"(
#define STEP(r, j, pixel) if (left + r < width) sums[j][k] = fma(pixel, f32(given[r].at[k]), sums[j][k]);
  const bool aligned = is_aligned<V>(image) && is_aligned<V>(dy);
  EACH(Index, thread, count) {
    const Index c = thread % (channels / V) * V, rest = thread / (channels / V);
    const Index i = rest % h_taps, part = rest / h_taps;
    f32 sums[TAPS][V] = {};
    for (Index row = part; row < rows; row += parts) {
      const Index y = row % height * H_STRIDE - h_padding + i * h_dilation;
      if (y < 0 || y >= read_height) continue;
      const T* line = image + (row / height * read_height + y) * read_width * channels + c;
      for (Index left = 0; left < width; left += RUN) {
      const Index base = left * W_STRIDE;
      Pack<T, V> given[RUN] = {};
      UNROLLED for (int r = 0; r < RUN; ++r)
        if (left + r < width) given[r] = load_pack<V>(dy + (row * width + left + r) * channels + c, aligned);
)",
             run.source(), R"(      }
    }
    UNROLLED for (int j = 0; j < TAPS; ++j) {
      Pack<f32, V> result;
      UNROLLED for (int k = 0; k < V; ++k) result.at[k] = sums[j][k];
      store_pack(partials + ((i64(part) * h_taps + i) * TAPS + j) * channels + c, result, true);
    }
  }
#undef STEP)");
}

// Turns the weights, [channels, taps], into [taps, channels] in scratch memory.
KernelCall transposed_weights(const work::Convolution& w) {
  const int64_t taps = w.height.taps * w.width.taps;
  KernelCall call =
      KernelBuilder("depthwise_weights")
          .type("T", w.dtype)
          .pointer("const T* in", 1)
          .pointer("T* out", scratch_address)
          .integer("channels", w.channels)
          .integer("taps", taps)
          .finish(
              "\n  EACH(i64, e, channels * taps) out[e] = in[e % channels * taps + e / channels];",
              blocks_for(w.channels * taps));
  call.scratch = std::max<int64_t>(scratch_bytes, w.channels * taps * int64_t{sizeof(float)});
  return call;
}

// Sums [parts, taps, channels] in scratch memory into [channels, taps].
void add_sum_of_weights(KernelCalls& calls, int64_t parts, int64_t taps, int64_t channels) {
  calls.back().scratch = std::max(scratch_bytes, parts * taps * channels * int64_t{sizeof(float)});
  calls.push_back(KernelBuilder("depthwise_sums")
                      .pointer("const f32* __restrict__ partials", scratch_address)
                      .pointer("f32* out", 2)
                      .integer("parts", parts)
                      .integer("taps", taps)
                      .integer("channels", channels)
                      .finish(R"(
  __shared__ f64 totals[THREADS];
  for (i64 first = i64(blockIdx.x) * 8; first < taps * channels; first += i64(gridDim.x) * 8) {
    const i64 e = first + threadIdx.x % 8;
    f64 total = 0;
    _Pragma("unroll 8") for (i64 part = threadIdx.x / 8; e < taps * channels && part < parts; part += THREADS / 8)
      total += partials[part * taps * channels + e];
    totals[threadIdx.x] = total;
    __syncthreads();
    if (threadIdx.x < 8 && e < taps * channels) {
      for (int other = threadIdx.x + 8; other < THREADS; other += 8) total += totals[other];
      out[e % channels * taps + e / channels] = f32(total);
    }
    __syncthreads();
  })",
                              divide_up(taps * channels, 8)));
}

}  // namespace

bool suits_depthwise(const work::Convolution& work) {
  return is_enabled(FastPath::depthwise) && work.dtype != DType::f64 &&
         work.groups == work.channels && work.filters == work.channels && work.channels % 4 == 0 &&
         work.height.taps <= 9 && work.width.taps <= 9 && work.width.stride <= 4 &&
         std::max({work.height.stride, work.height.padding, work.height.dilation,
                   work.width.padding, work.width.dilation}) <= 1024;
}

KernelCalls depthwise_kernels(const work::Convolution& w) {
  const Run run(w);
  const int pack = w.dtype == DType::bf16 && w.channels % 8 == 0 && w.width.taps <= 5 ? 8 : 4;
  const auto own = [&](const work::WindowDim& s) { return run.is_backward ? s.in : s.out; };
  const auto read = [&](const work::WindowDim& s) { return run.is_backward ? s.out : s.in; };
  const int64_t pixels = w.batch * std::max(w.height.in * w.width.in, w.height.out * w.width.out);
  const DType index = index_type((pixels + 16 * 1024) * w.channels);
  KernelBuilder kernel("depthwise");
  kernel.type("Index", index)
      .type("T", w.dtype)
      .pointer("const T* __restrict__ image", 0)
      .resident(2);
  kernel.declare(cat("#define V ", pack, "\nenum { RUN = ", run.length, ", TAPS = ", w.width.taps,
                     ", H_STRIDE = ", w.height.stride, ", W_STRIDE = ", w.width.stride,
                     ", BACKWARD = ", int{run.is_backward}, " };"));
  const auto add = [&](const char* name, int64_t value) {
    kernel.number(name, index, Number(value));
  };
  add("channels", w.channels);
  add("height", own(w.height));
  add("width", own(w.width));
  add("read_height", read(w.height));
  add("read_width", read(w.width));
  add("h_taps", w.height.taps);
  add("h_padding", w.height.padding);
  add("h_dilation", w.height.dilation);
  const int64_t rows = w.batch * own(w.height);
  if (w.pass != Pass::weight_gradient) {
    const int64_t runs = divide_up(own(w.width), run.length);
    const int64_t count = rows * runs * (w.channels / pack);
    add("runs", runs);
    add("count", count);
    kernel.pointer("const T* __restrict__ weights", scratch_address)
        .pointer("T* __restrict__ out", 2);
    return {transposed_weights(w), kernel.finish(gather_body(run), blocks_for(count))};
  }
  constexpr int64_t enough_threads = 1 << 17;
  const int64_t per_part = w.channels / pack * w.height.taps;
  const int64_t parts = divide_up(rows, divide_up(rows * per_part, enough_threads));
  add("rows", rows);
  add("parts", parts);
  add("count", parts * per_part);
  kernel.pointer("const T* __restrict__ dy", 1)
      .pointer("f32* __restrict__ partials", scratch_address);
  KernelCalls calls{kernel.finish(weight_gradient_body(run), blocks_for(parts * per_part))};
  add_sum_of_weights(calls, parts, w.height.taps * w.width.taps, w.channels);
  return calls;
}

}  // namespace tutti::detail::cuda
