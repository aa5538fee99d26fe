// bf16 matmul by oneDNN, which has kernels for AVX-512 BF16 and for AMX.
#include "device/cpu/launch.hpp"
#include "device/cpu/onednn.hpp"

namespace tutti::detail::cpu {

std::unique_ptr<Launch> prepare_with_onednn(const work::Matmul& w, Context& context) try {
  using dnnl::memory;
  using std::int64_t;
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
  const std::array layouts{layout(0, w.m, w.k, w.transpose_a), layout(1, w.k, w.n, w.transpose_b), layout(2, w.m, w.n, false)};
  for (const memory::desc& each : layouts) {
    if (each.get_size() > std::numeric_limits<int>::max()) return nullptr;  // Its offsets have 32 bits.
  }
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::post_ops after;
  if (w.accumulate) after.append_sum();
  const auto description = onednn::describer<dnnl::matmul>(engine, after)(layouts[0], layouts[1], layouts[2]);
  if (onednn::is_reference(description)) return nullptr;
  context.scratch.reserve(description.scratchpad_desc().get_size());
  static constexpr std::array roles{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
  std::unordered_map<int, memory> arguments{{DNNL_ARG_SCRATCHPAD, {description.scratchpad_desc(), engine, DNNL_MEMORY_NONE}}};
  for (int i = 0; i < 3; ++i) arguments[roles[i]] = {layouts[i], engine, DNNL_MEMORY_NONE};
  return launch_of([multiply = dnnl::matmul(description), stream = dnnl::stream(engine), arguments = std::move(arguments),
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
