// Kernels for the cell of an LSTM and its gradient, with one thread for each element of the state.
// A row of gates holds i, f, g and o in turn, each `width` long. So the state's element
//   e = row * width + column
// has its gate i at
//   at = row * 4 * width + column = e / width * 3 * width + e.
#include "core/message.hpp"
#include "device/cuda/kernels/kernels.hpp"

namespace tutti::detail::cuda {
namespace {

constexpr const char* cell_forward = R"(
  EACH(i64, e, count) {
    const i64 at = e / width * 3 * width + e;
    T y[4];
    for (int g = 0; g < 4; ++g) {
      const T z = first ? given[at + g * width] : given[at + g * width] + recurrent[at + g * width];
      const T small = exp(-fabs(z));
      gates[at + g * width] = y[g] = g == 2 ? tanh(z) : (z < T(0) ? small : T(1)) / (T(1) + small);
    }
    const T c = first ? y[0] * y[2] : y[0] * y[2] + y[1] * c_before[e];
    c_now[e] = c;
    h[e] = y[3] * tanh(c);
  })";

constexpr const char* cell_gradient = R"(
  EACH(i64, e, count) {
    const i64 at = e / width * 3 * width + e;
    const T i = gates[at], f = gates[at + width], g = gates[at + 2 * width];
    const T o = gates[at + 3 * width], squashed = tanh(c_now[e]), one = 1;
    const T dh = last ? dh_given[e] : dh_given[e] + dh_later[e];
    if (dh == T(0) && (last || dc_later[e] == T(0))) {
      dz[at] = dz[at + width] = dz[at + 2 * width] = dz[at + 3 * width] = dc_before[e] = T(0);
      continue;
    }
    const T dc = dh * o * (one - squashed * squashed) + (last ? T(0) : dc_later[e]);
    dz[at] = dc * g * (i * (one - i));
    dz[at + width] = first ? T(0) : dc * c_before[e] * (f * (one - f));
    dz[at + 2 * width] = dc * i * (one - g * g);
    dz[at + 3 * width] = dh * squashed * (o * (one - o));
    dc_before[e] = dc * f;
  })";

}  // namespace

KernelCalls kernels_for(const work::LstmCell& work) {
  const std::int64_t count = work.batch * work.width;
  if (count == 0) return {};
  const bool forward = work.pass == work::LstmCell::Pass::forward;
  const auto buffers = forward
                           ? std::vector{"given", "recurrent", "c_before", "gates", "c_now", "h"}
                           : std::vector{"dh_given", "dh_later", "dc_later", "gates",
                                         "c_now",    "c_before", "dz",       "dc_before"};
  KernelBuilder kernel(forward ? "lstm_cell" : "lstm_cell_gradient");
  kernel.type("T", work.dtype);
  for (int i = 0; i < std::ssize(buffers); ++i) kernel.pointer(cat("T* ", buffers[i]), i);
  return {kernel.integer("count", count)
              .integer("width", work.width)
              .integer("first", work.first)
              .integer("last", work.last)
              .finish(forward ? cell_forward : cell_gradient, blocks_for(count))};
}

}  // namespace tutti::detail::cuda
