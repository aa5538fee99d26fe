// Kernels for pooling, and for the convolutions that cuDNN does not take. One thread computes each
// element or pack of the output, so there are no atomics and the bits are the same on every run.
#include "core/fast_paths.hpp"
#include "device/cuda/kernels/kernels.hpp"

namespace tutti::detail::cuda {
namespace {

using std::int64_t;

// The axes `h` and `w` each have the parameters h_in, h_out, h_stride and so on. Along one axis,
//   input position = output position * stride - padding + tap * dilation.
// INPUTS_OF loops over the input positions `p` that an output reads, and OUTPUTS_OF over the output
// positions `p` that read an input. Both set `tap`. SPLIT turns an offset into n, h, w and c.
constexpr const char* window_loops = R"(
#define INPUTS_OF(a, out, p, tap) \
  for (Index tap = 0, p = out * a##_stride - a##_padding; tap < a##_taps && p < a##_in; \
       ++tap, p += a##_dilation) if (p >= 0)
#define OUTPUTS_OF(a, in, p, tap) \
  for (Index tap = 0, left = in + a##_padding; tap < a##_taps && left >= 0; \
       ++tap, left -= a##_dilation) \
    if (const Index p = left / a##_stride; p * a##_stride == left && p < a##_out)
#define X_AT(n, h, w) (((n * h_in + h) * w_in + w) * channels)
#define Y_AT(n, h, w) (((n * h_out + h) * w_out + w) * filters)
#define RECTIFY(x) (rectified && x < 0 ? T(0) : x)
#define SPLIT(e, height, width, depth) \
  const Index c = e % depth, w = e / depth % width, h = e / depth / width % height, \
            n = e / depth / width / height)";

template <class Kind>
KernelBuilder windowed(const char* name, const Kind& work, int64_t filters, int inputs,
                       int64_t count, DType result) {
  const auto span = [](const work::WindowDim& s) {
    return std::max(s.in, s.out * s.stride) + 2 * s.padding + s.taps * s.dilation;
  };
  const double reach =
      static_cast<double>(std::max(work.batch, int64_t{1}) * std::max(work.channels, filters)) *
      static_cast<double>(span(work.height)) * static_cast<double>(span(work.width));
  const DType index = index_type(std::max(
      convert<int64_t>(reach), work.channels * filters * work.height.taps * work.width.taps));
  KernelBuilder kernel(name);
  kernel.type("Index", index).type("Out", result);
  kernel.declare(window_loops).type("T", work.dtype).pointer("const T* __restrict__ a", 0);
  kernel.pointer("const T* __restrict__ b", inputs - 1);  // The last input.
  kernel.pointer("Out* __restrict__ out", inputs)
      .integer("count", count)
      .number("channels", index, Number(work.channels))
      .number("filters", index, Number(filters));
  for (const auto& [axis, s] :
       {std::pair<std::string, work::WindowDim>("h", work.height), {"w", work.width}}) {
    // This one is in the source, since dividing by a constant is far faster.
    kernel.declare(cat("constexpr Index ", axis, "_stride = ", s.stride, ';'));
    kernel.number(axis + "_in", index, Number(s.in))
        .number(axis + "_out", index, Number(s.out))
        .number(axis + "_taps", index, Number(s.taps))
        .number(axis + "_padding", index, Number(s.padding))
        .number(axis + "_dilation", index, Number(s.dilation));
  }
  return kernel;
}

// The bodies are in the order of Convolution::Pass. A group has `depth` channels and `breadth`
// filters.
constexpr const char* convolution_bodies[] = {R"(
  EACH(Index, e, count) {
    SPLIT(e, h_out, w_out, filters);
    f64 total = 0;
    INPUTS_OF(h, h, y, i) INPUTS_OF(w, w, x, j) for (Index d = 0; d < depth; ++d) {
      total += f64(a[X_AT(n, y, x) + c / breadth * depth + d]) *
               b[((c * depth + d) * h_taps + i) * w_taps + j];
    }
    out[e] = Out(total);
  })",
                                              R"(
  EACH(Index, e, count) {
    SPLIT(e, h_in, w_in, channels);
    const Index first = c / depth * breadth;
    f64 total = 0;
    OUTPUTS_OF(h, h, y, i) OUTPUTS_OF(w, w, x, j) for (Index f = first; f < first + breadth; ++f) {
      total += f64(a[Y_AT(n, y, x) + f]) * b[((f * depth + c % depth) * h_taps + i) * w_taps + j];
    }
    out[e] = Out(total);
  })",
                                              R"(
  EACH(Index, e, count) {
    const Index j = e % w_taps, i = e / w_taps % h_taps, f = e / w_taps / h_taps / depth;
    const Index c = f / breadth * depth + e / w_taps / h_taps % depth;
    f64 total = 0;
    for (Index n = 0; n < batch; ++n) {
      for (Index h = 0, y = i * h_dilation - h_padding; h < h_out; ++h, y += h_stride) {
        for (Index w = 0, x = j * w_dilation - w_padding; w < w_out; ++w, x += w_stride) {
          if (y < 0 || y >= h_in || x < 0 || x >= w_in) continue;
          total += f64(a[X_AT(n, y, x) + c]) * b[Y_AT(n, h, w) + f];
        }
      }
    }
    out[e] = Out(total);
  })"};

// The bodies are in the order of Pooling::Pass.
constexpr const char* pooling_bodies[] = {R"(
  EACH(Index, e, count) {
    SPLIT(e, h_out, w_out, channels);
    T best = 0;
    bool any = false;
    INPUTS_OF(h, h, y, i) INPUTS_OF(w, w, x, j) {
      const T value = a[X_AT(n, y, x) + c];
      if (!any || value > best || value != value) best = value;
      any = true;
    }
    out[e] = RECTIFY(best);
  })",
                                          R"(
  const bool aligned = is_aligned<V>(a) && is_aligned<V>(b) && is_aligned<V>(out);
  EACH(Index, pack, count / V) {
    const Index e = pack * V;
    SPLIT(e, h_in, w_in, channels);
    const auto owns = load_pack<V>(a + e, aligned);
    Pack<T, V> totals = {};
    OUTPUTS_OF(h, h, row, own_i) OUTPUTS_OF(w, w, column, own_j) {
      bool loses[V] = {};
      INPUTS_OF(h, row, y, i) INPUTS_OF(w, column, x, j) {
        const Index at = X_AT(n, y, x) + c;
        const auto others = load_pack<V>(a + at, aligned);
        UNROLLED for (int k = 0; k < V; ++k) {
          const T own = owns.at[k], other = others.at[k];
          loses[k] |= at < e ? other >= own || other != other : own == own && !(other <= own);
        }
      }
      const auto given = load_pack<V>(b + Y_AT(n, row, column) + c, aligned);
      UNROLLED for (int k = 0; k < V; ++k) if (!loses[k]) totals.at[k] += given.at[k];
    }
    UNROLLED for (int k = 0; k < V; ++k) if (rectified && !(owns.at[k] > 0)) totals.at[k] = 0;
    store_pack(out + e, totals, aligned);
  })",
                                          R"(
  EACH(Index, e, count) {
    SPLIT(e, h_out, w_out, channels);
    const Sum share = 1 / Sum(h_taps * w_taps);
    Sum total = 0;
    INPUTS_OF(h, h, y, i) INPUTS_OF(w, w, x, j) total += RECTIFY(a[X_AT(n, y, x) + c]) * share;
    out[e] = T(total);
  })",
                                          R"(
  EACH(Index, e, count) {
    SPLIT(e, h_in, w_in, channels);
    const Sum share = 1 / Sum(h_taps * w_taps);
    Sum total = 0;
    OUTPUTS_OF(h, h, y, i) OUTPUTS_OF(w, w, x, j) total += b[Y_AT(n, y, x) + c] * share;
    out[e] = rectified && !(a[e] > 0) ? T(0) : T(total);
  })"};

// Depthwise convolution, for a pack of channels. `weights` is f32 [taps, channels].
constexpr const char* depthwise_gather = R"(
  const bool aligned = is_aligned<V>(a) && is_aligned<V>(out);
  EACH(Index, pack, count / V) {
    const Index e = pack * V;
    f32 sums[V] = {};
    WINDOW {
      const auto pixel = load_pack<V>(a + SOURCE + c, aligned);
      const auto factors = load_pack<V>(weights + (i * w_taps + j) * channels + c, true);
      UNROLLED for (int k = 0; k < V; ++k) sums[k] = fma(f32(pixel.at[k]), factors.at[k], sums[k]);
    }
    Pack<T, V> result;
    UNROLLED for (int k = 0; k < V; ++k) result.at[k] = T(sums[k]);
    store_pack(out + e, result, aligned);
  })";

// A thread takes one row of taps, over one of `parts` sets of the lines of dy.
constexpr const char* depthwise_weight_gradient = R"(
  const bool aligned = is_aligned<V>(a) && is_aligned<V>(b);
  EACH(Index, thread, count) {
    const Index c = thread % (channels / V) * V, rest = thread / (channels / V);
    const Index i = rest % h_taps, part = rest / h_taps;
    f32 sums[TAPS][V] = {};
    for (Index line = part; line < Index(lines); line += Index(parts)) {
      const Index n = line / h_out, y = line % h_out * h_stride - h_padding + i * h_dilation;
      if (y < 0 || y >= h_in) continue;
      for (Index w = 0; w < w_out; ++w) {
        const auto given = load_pack<V>(b + (line * w_out + w) * channels + c, aligned);
        UNROLLED for (int j = 0; j < TAPS; ++j) {
          const Index x = w * w_stride - w_padding + j * w_dilation;
          if (x < 0 || x >= w_in) continue;
          const auto pixel = load_pack<V>(a + X_AT(n, y, x) + c, aligned);
          UNROLLED for (int k = 0; k < V; ++k)
            sums[j][k] = fma(f32(pixel.at[k]), f32(given.at[k]), sums[j][k]);
        }
      }
    }
    UNROLLED for (int k = 0; k < V; ++k) UNROLLED for (int j = 0; j < TAPS; ++j)
      partials[((i64(part) * channels + c + k) * h_taps + i) * TAPS + j] = sums[j][k];
  })";

KernelCalls depthwise_kernels(const work::Convolution& w, int64_t count) {
  const int pack = w.dtype == DType::bf16 && w.channels % 8 == 0 ? 8 : 4;
  const int64_t weights = w.channels * w.height.taps * w.width.taps;
  if (w.pass == work::Convolution::Pass::weight_gradient) {
    constexpr int64_t enough_threads = 1 << 17;
    const int64_t lines = w.batch * w.height.out;
    const int64_t per_part = w.channels / pack * w.height.taps;
    const int64_t parts = divide_up(lines, divide_up(lines * per_part, enough_threads));
    KernelCalls calls{windowed("depthwise", w, w.filters, 2, parts * per_part, DType::f32)
                          .declare(cat("#define V ", pack, "\n#define TAPS ", w.width.taps))
                          .pointer("f32* partials", scratch_address)
                          .integer("lines", lines)
                          .integer("parts", parts)
                          .finish(depthwise_weight_gradient, blocks_for(parts * per_part))};
    add_sum_of_parts(calls, parts, weights, 2);
    return calls;
  }
  KernelCalls calls{
      KernelBuilder("depthwise_weights")
          .type("T", w.dtype)
          .pointer("const T* in", 1)
          .pointer("f32* out", scratch_address)
          .integer("channels", w.channels)
          .integer("taps", weights / w.channels)
          .finish(
              "\n  EACH(i64, e, channels * taps) out[e] = in[e % channels * taps + e / channels];",
              blocks_for(weights))};
  calls[0].scratch = std::max<int64_t>(scratch_bytes, weights * int64_t{sizeof(float)});
  calls.push_back(windowed("depthwise", w, w.filters, 2, count, w.dtype)
                      .declare(cat("#define V ", pack))
                      .declare(w.pass == work::Convolution::Pass::forward ? R"(
#define WINDOW SPLIT(e, h_out, w_out, channels); INPUTS_OF(h, h, y, i) INPUTS_OF(w, w, x, j)
#define SOURCE X_AT(n, y, x))"
                                                                          : R"(
#define WINDOW SPLIT(e, h_in, w_in, channels); OUTPUTS_OF(h, h, y, i) OUTPUTS_OF(w, w, x, j)
#define SOURCE Y_AT(n, y, x))")
                      .pointer("const f32* __restrict__ weights", scratch_address)
                      .finish(depthwise_gather, blocks_for(count / pack)));
  return calls;
}

}  // namespace

bool suits_depthwise(const work::Convolution& work) {
  return is_enabled(FastPath::depthwise) && work.dtype != DType::f64 &&
         work.groups == work.channels && work.filters == work.channels && work.channels % 4 == 0 &&
         work.height.taps <= 9 && work.width.taps <= 9;
}

KernelCalls kernels_for(const work::Convolution& work) {
  const auto& [pass, dtype, batch, channels, filters, groups, height, width] = work;
  const int64_t counts[] = {batch * height.out * width.out * filters,
                            batch * height.in * width.in * channels,
                            filters * (channels / groups) * height.taps * width.taps};
  const int64_t count = counts[static_cast<int>(pass)];
  if (batch == 0) return zero_fill(work.result_dtype(), 2, count);
  if (suits_depthwise(work)) return depthwise_kernels(work, count);
  return {windowed("convolution", work, filters, 2, count, work.result_dtype())
              .integer("batch", batch)
              .integer("depth", channels / groups)
              .integer("breadth", filters / groups)
              .finish(convolution_bodies[static_cast<int>(pass)], blocks_for(count))};
}

KernelCalls kernels_for(const work::Pooling& work) {
  using enum work::Pooling::Pass;
  const auto& [pass, dtype, batch, channels, height, width, fused_relu] = work;
  if (batch == 0) return {};
  const bool shrinks = pass == max || pass == average;
  const int64_t count =
      batch * channels * (shrinks ? height.out * width.out : height.in * width.in);
  const int inputs = pass == max_gradient || (fused_relu && !shrinks) ? 2 : 1;
  const int pack = pass == max_gradient && channels % 4 == 0 ? 4 : 1;
  return {windowed("pooling", work, channels, inputs, count, dtype)
              .declare(cat("#define V ", pack))
              .type("Sum", height.taps * width.taps > work::longest_f32_sum ? DType::f64 : dtype)
              .integer("rectified", fused_relu ? 1 : 0)
              .finish(pooling_bodies[static_cast<int>(pass)], blocks_for(count / pack))};
}

}  // namespace tutti::detail::cuda
