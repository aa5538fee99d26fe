// Makes one kernel of many calls of another, as for the updates of all of a model's weights. Its
// only parameter is a table with a row for each call: the first of the call's blocks, their number,
// and its arguments. A block finds its row, and then runs the other kernel's body as it stands.
#include <algorithm>
#include <map>

#include "device/cuda/kernels/kernels.hpp"

namespace tutti::detail::cuda {
namespace {

using std::int64_t;

// In words of 8 bytes. Since CUDA 12.1 a kernel's parameters may take 32,764 bytes.
constexpr std::size_t small_table = 500, large_table = 4000;
constexpr int64_t packs_per_thread = 4;  // So that to read the row costs little beside the work.

KernelCall joined(std::span<const KernelCall> calls) {
  const KernelCall& model = calls[0];
  const std::size_t width = 2 + model.arguments.size();
  const std::size_t words = 1 + calls.size() * width <= small_table ? small_table : large_table;
  std::string body = cat(R"(
  int low = 0;
  for (int high = int(table.words[0]); high - low > 1;) {
    const int middle = (low + high) / 2;
    if (table.words[1 + middle * WIDTH] <= blockIdx.x) low = middle; else high = middle;
  }
  const u64* row = table.words + 1 + low * WIDTH;
  const Coordinate own_block = {unsigned(blockIdx.x - row[0])}, own_grid = {unsigned(row[1])};
  {
  const Coordinate blockIdx = own_block, gridDim = own_grid;
)");
  for (int column = 2; const std::string& parameter : model.parameters)
    body += cat("  ", parameter, " = Word{row[", column++, "]};\n");
  KernelCall call =
      KernelBuilder("multi_tensor")
          .declare(cat(model.preamble, "enum { WIDTH = ", width, " };\nstruct Table { u64 words[",
                       words, "]; };", R"(
struct Coordinate { unsigned x; };
struct Word {
  u64 bits;
  template <class T> __device__ operator T*() const { return (T*)pointer_to(bits); }
  template <class T> __device__ operator T() const {
    union { u64 word; T value; } both = {bits};
    return both.value;
  }
};)"))
          .pointer("const __grid_constant__ Table table", immediate, std::ssize(calls))
          .finish(cat(body, model.body, "\n  }"), 1);
  call.blocks = 0;
  for (const KernelCall& each : calls) {
    const int64_t blocks = divide_up(each.blocks, packs_per_thread);
    for (const int64_t word : {std::exchange(call.blocks, call.blocks + blocks), blocks})
      call.arguments.push_back({immediate, static_cast<std::uint64_t>(word)});
    call.arguments.insert(call.arguments.end(), each.arguments.begin(), each.arguments.end());
  }
  call.arguments.resize(words, {immediate, 0});
  return call;
}

}  // namespace

KernelCalls multi_tensor_kernels(std::span<const work::Elementwise> works, int arch) {
  std::map<std::string, KernelCalls> by_source;
  for (int first_buffer = 0; const work::Elementwise& work : works) {
    for (KernelCall& call : kernels_for(work)) {
      for (Argument& argument : call.arguments)
        argument.base += argument.base >= 0 ? first_buffer : 0;
      by_source[call.source].push_back(call);
    }
    first_buffer += work.inputs + static_cast<int>(work.outputs.size());
  }
  KernelCalls all;
  for (const auto& [source, calls] : by_source) {
    // GPUs before Volta can take no such table.
    const std::size_t most = arch < 70 ? 1 : (large_table - 1) / (2 + calls[0].arguments.size());
    for (std::span rest(calls); !rest.empty();) {
      const std::span part = rest.first(std::min(rest.size(), most));
      all.push_back(part.size() == 1 ? part[0] : joined(part));
      rest = rest.subspan(part.size());
    }
  }
  return all;
}

}  // namespace tutti::detail::cuda
