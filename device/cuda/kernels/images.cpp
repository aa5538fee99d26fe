// Kernels for pooling, and the plain ones for convolutions that cuDNN does not take. One thread
// computes each element or pack of the output, so there are no atomics and the bits are the same on
// every run.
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

// Finds the first maximum, or the first NaN, of each window. With FINDS_TAPS it leaves its tap in
// scratch memory, for the gradient.
constexpr const char* max_pooling = R"(
  EACH(Index, pack, count / V) {
    const Index e = pack * V;
    SPLIT(e, h_out, w_out, channels);
    Pack<T, V> best = {};
    Pack<Out, V> result = {};
    bool any = false;
    INPUTS_OF(h, h, y, i) INPUTS_OF(w, w, x, j) {
      const auto values = load_pack<V>(a + X_AT(n, y, x) + c, is_aligned<V>(a));
      UNROLLED for (int k = 0; k < V; ++k) {
        if (any && (values.at[k] <= best.at[k] || best.at[k] != best.at[k])) continue;
        best.at[k] = values.at[k];
        result.at[k] = FINDS_TAPS ? Out(i * w_taps + j + 1) : Out(RECTIFY(best.at[k]));
      }
      any = true;
    }
    UNROLLED for (int k = 0; k < V; ++k) if (FINDS_TAPS && rectified && !(best.at[k] > 0)) result.at[k] = 0;
    store_pack((FINDS_TAPS ? (Out*)taps : out) + e, result, FINDS_TAPS || is_aligned<V>(out));
  })";

// The bodies are in the order of Pooling::Pass. `taps` counts from 1, and is 0 where relu has won.
constexpr const char* pooling_bodies[] = {max_pooling,
                                          R"(
  EACH(Index, pack, count / V) {
    const Index e = pack * V;
    SPLIT(e, h_in, w_in, channels);
    Pack<T, V> totals = {};
    OUTPUTS_OF(h, h, y, i) OUTPUTS_OF(w, w, x, j) {
      const auto winners = load_pack<V>(taps + Y_AT(n, y, x) + c, true);
      const auto given = load_pack<V>(b + Y_AT(n, y, x) + c, is_aligned<V>(b));
      UNROLLED for (int k = 0; k < V; ++k) if (winners.at[k] == i * w_taps + j + 1) totals.at[k] += given.at[k];
    }
    store_pack(out + e, totals, is_aligned<V>(out));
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

}  // namespace

KernelCalls kernels_for(const work::Convolution& work) {
  const auto& [pass, dtype, batch, channels, filters, groups, height, width] = work;
  const int64_t counts[] = {batch * height.out * width.out * filters,
                            batch * height.in * width.in * channels,
                            filters * (channels / groups) * height.taps * width.taps};
  const int64_t count = counts[static_cast<int>(pass)];
  if (batch == 0) return zero_fill(work.result_dtype(), 2, count);
  if (suits_depthwise(work)) return depthwise_kernels(work);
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
  const int64_t windows = batch * channels * height.out * width.out;
  const int inputs = pass == max_gradient || (fused_relu && !shrinks) ? 2 : 1;
  const int pack = (pass == max || pass == max_gradient) && channels % 4 == 0 ? 4 : 1;
  const int64_t taps = height.taps * width.taps;
  const DType tap = taps < 256 ? DType::u8 : DType::i64;
  KernelCalls calls;
  const auto add = [&](const char* body, int64_t count, bool finds_taps) {
    if (count == 0) return;
    calls.push_back(
        windowed("pooling", work, work.channels, inputs, count, finds_taps ? tap : work.dtype)
            .declare(cat("#define V ", pack, "\n#define FINDS_TAPS ", int{finds_taps}))
            .type("Sum", taps > work::longest_f32_sum ? DType::f64 : work.dtype)
            .type("Tap", tap)
            .pointer("Tap* taps", scratch_address)
            .integer("rectified", work.fused_relu ? 1 : 0)
            .finish(body, blocks_for(count / pack)));
    if (finds_taps)
      calls.back().scratch = std::max(scratch_bytes, count * static_cast<int64_t>(size_of(tap)));
  };
  if (pass == max_gradient) add(max_pooling, windows, true);
  add(pooling_bodies[static_cast<int>(pass)],
      shrinks ? windows : batch * channels * height.in * width.in, false);
  return calls;
}

}  // namespace tutti::detail::cuda
