// Matmuls by oneDNN. It has bf16 kernels for AVX-512 BF16 and for AMX, and an f32 one that is tuned
// for Intel's processors.
#include <algorithm>

#include "core/environment.hpp"
#include "core/interruption.hpp"
#include "device/cpu/launch.hpp"
#include "device/cpu/onednn.hpp"

namespace tutti::detail::cpu {
namespace {

using std::int64_t;

void sgemm(const MatmulArgs& p, std::byte* /*scratch*/) {
  constexpr int64_t band = 4096;  // Rows between interruption points.
  const auto flag = [](const StridedMatrix& x) { return x.column_stride == 1 ? 'N' : 'T'; };
  const auto leading = [](const StridedMatrix& x) {
    return std::max(x.row_stride, x.column_stride);
  };
  for (int64_t row = 0; row < p.m; row += band) {
    interruption_point();
    const dnnl_status_t status =
        dnnl_sgemm(flag(p.a), flag(p.b), std::min(band, p.m - row), p.n, p.k, 1,
                   static_cast<const float*>(p.a.data) + row * p.a.row_stride, leading(p.a),
                   static_cast<const float*>(p.b.data), leading(p.b), p.accumulate ? 1 : 0,
                   static_cast<float*>(p.out) + row * p.out_stride, p.out_stride);
    if (status != dnnl_success) onednn::report("matmul", dnnl::error(status, "could not multiply"));
  }
}

bool prefers_sgemm() {
  const std::string_view choice = environment_value("TUTTI_SGEMM");
  if (!choice.empty() && choice != "onednn" && choice != "tutti")
    fail("TUTTI_SGEMM must be onednn or tutti, not '", choice, "'");
#ifdef __x86_64__
  if (choice.empty()) return __builtin_cpu_is("intel") != 0;
#endif
  return choice == "onednn";
}

}  // namespace

MatmulKernel find_onednn_sgemm(const work::Matmul& w) {
  constexpr int64_t least_side = 256;  // Below it, packing both operands does not pay.
  const bool suits = w.dtype == DType::f32 && std::min({w.m, w.k, w.n}) >= least_side;
  return suits && prefers_sgemm() && onednn::is_usable(w.dtype) ? sgemm : nullptr;
}

std::unique_ptr<Launch> prepare_with_onednn(const work::Matmul& w, Context& context) try {
  using dnnl::memory;
  if (!onednn::is_usable(w.dtype)) return nullptr;
  const auto layout = [&](int buffer, int64_t rows, int64_t columns, bool transposed) {
    const int64_t stride = std::max(w.row_strides[buffer], transposed ? rows : columns);
    memory::dims dims{rows, columns};
    memory::dims strides = transposed ? memory::dims{1, stride} : memory::dims{stride, 1};
    if (w.batch > 1) {
      dims.insert(dims.begin(), w.batch);
      strides.insert(strides.begin(), rows * columns);
    }
    return memory::desc(dims, onednn::data_type(buffer == 2 ? w.result_dtype() : w.dtype), strides);
  };
  const std::array layouts{layout(0, w.m, w.k, w.transpose_a), layout(1, w.k, w.n, w.transpose_b),
                           layout(2, w.m, w.n, false)};
  for (const memory::desc& each : layouts) {
    if (each.get_size() > std::numeric_limits<int>::max())
      return nullptr;  // Its offsets have 32 bits.
  }
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::post_ops after;
  if (w.accumulate) after.append_sum();
  const auto description =
      onednn::describer<dnnl::matmul>(engine, after)(layouts[0], layouts[1], layouts[2]);
  if (onednn::is_reference(description)) return nullptr;
  context.scratch.reserve(description.scratchpad_desc().get_size());
  static constexpr std::array roles{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
  std::unordered_map<int, memory> arguments{
      {DNNL_ARG_SCRATCHPAD, {description.scratchpad_desc(), engine, DNNL_MEMORY_NONE}}};
  for (int i = 0; i < 3; ++i) arguments[roles[i]] = {layouts[i], engine, DNNL_MEMORY_NONE};
  return launch_of([multiply = dnnl::matmul(description), stream = dnnl::stream(engine),
                    arguments = std::move(arguments),
                    &scratch = context.scratch](Buffers io) mutable {
    try {
      for (int i = 0; i < 3; ++i) arguments[roles[i]].set_data_handle(io[i]);
      arguments[DNNL_ARG_SCRATCHPAD].set_data_handle(scratch.data());
      multiply.execute(stream, arguments);
      stream.wait();
    } catch (const dnnl::error& error) {
      onednn::report("matmul", error);
    }
  });
} catch (const dnnl::error& error) {
  if (error.status == dnnl_unimplemented) return nullptr;
  onednn::report("matmul", error);
}

}  // namespace tutti::detail::cpu
