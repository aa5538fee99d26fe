// Counts what rank 0 asks of the stand-in in a repeated bf16 training step, and prints that as
// JSON. scripts/gpu-check --counts runs it, and then reads the loads of the kernels that it lists.
// Usage: cuda_counts gpt2|resnet50 RANKS
#include <dlfcn.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "compile/definition.hpp"
#include "compile/partition/partition.hpp"
#include "compile/schedule/step_work.hpp"
#include "device/cuda/kernels/kernels.hpp"
#include "test/cuda/models.hpp"

namespace tutti::test {
namespace {

using namespace detail;
using Json = nlohmann::ordered_json;

// The kernels that the device generates for the work. Products go to the libraries.
cuda::KernelCalls generated_for(const Work& work) {
  return std::visit(
      []<class Kind>(const Kind& kind) -> cuda::KernelCalls {
        if constexpr (std::is_same_v<Kind, work::Take>) {
          return cuda::kernels_for(kind, 0);
        } else if constexpr (std::is_same_v<Kind, work::ScatterAdd>) {
          return cuda::kernels_for(kind, 0, false);
        } else if constexpr (std::is_same_v<Kind, work::Matmul> ||
                             std::is_same_v<Kind, work::Convolution> ||
                             std::is_same_v<Kind, work::LinearAlgebra>) {
          return {};
        } else {
          return cuda::kernels_for(kind);
        }
      },
      work);
}

// By source: the bytes of input that its launches read through each parameter, by index.
using Reads = std::map<std::string, std::map<std::size_t, double>>;

void add_reads(Reads& reads, const Work& work) {
  std::map<int, double> bytes;  // By buffer.
  for (const auto& [buffer, writes, by_part] : Partition(work, {1, 1, 1}).accesses())
    bytes[buffer] = writes ? 0 : static_cast<double>(by_part[0].end - by_part[0].begin);
  // A look-up reads only the rows that it picks, and a program only the elements that it loads.
  if (const auto* take = std::get_if<work::Take>(&work))
    bytes[0] = static_cast<double>(take->table.outer * take->count * take->table.inner *
                                   size_of(take->dtype));
  if (const auto* attention = std::get_if<work::Attention>(&work);
      attention != nullptr && attention->saves &&
      attention->pass == work::Attention::Pass::gradient)
    bytes[attention->inputs()] = bytes[3];  // y is as large as dy.
  if (const auto* program = std::get_if<work::Elementwise>(&work)) {
    work::for_each_load(*program, [&](const auto& load, DType dtype) {
      bytes[load.input] = std::min(
          bytes[load.input], static_cast<double>(element_count(program->shape) * size_of(dtype)));
    });
  }
  for (const cuda::KernelCall& call : generated_for(work)) {
    for (std::size_t i = 0; i < call.arguments.size(); ++i) {
      if (call.arguments[i].base >= 0) reads[call.source][i] += bytes[call.arguments[i].base];
    }
  }
}

Reads reads_of(const FunctionSpec& spec, std::int64_t count, int ranks) {
  const ScheduleOptions options{.overlaps = true, .in_place = true, .has_peers = ranks > 1};
  const Schedule schedule = Definition(spec, true).compile({}, options, true).schedules[0];
  Extents extents;
  for (const Symbol symbol : {Symbol::rows, Symbol::worker_rows}) extents.set(symbol, count);
  extents.set(Symbol::team_rows, count * ranks);
  Reads reads;
  for (const Step& step : schedule.steps) {
    if (!step.is<step::Compute>()) continue;
    const WorkList list = launches_of(schedule, step, extents, SIZE_MAX).value_or(WorkList());
    for (const WorkList::Call& call : list.calls) add_reads(reads, list.works[call.work]);
  }
  return reads;
}

Json count(const std::string& model, int ranks) {
  Team team = fork({.workers = ranks, .device = DeviceKind::cuda});
  const bool is_gpt2 = model == "gpt2";
  const std::int64_t each = is_gpt2 ? 8 : 256;
  const nn::Module net;
  const Expr x =
      is_gpt2 ? input<std::int64_t>("x", {rows, 1024}) : input<float>("x", {rows, 3, 224, 224});
  const Expr y = input<std::int64_t>("y", is_gpt2 ? x.dims() : Dims{rows});
  FunctionSpec spec =
      step_of(net, x, y, is_gpt2 ? gpt2(net, x, {}) : resnet(net, x, {3, 4, 6, 3}, 64, 1000),
              nn::adamw(), 1e-4);
  spec.precision = Precision::bf16;
  const Function step = team.function(spec);
  const Array labels =
      zeros<std::int64_t>(is_gpt2 ? Shape{each * ranks, 1024} : Shape{each * ranks});
  const Array data = is_gpt2 ? labels : zeros<float>({each * ranks, 3, 224, 224});
  for (int warm_up = 0; warm_up < 4; ++warm_up) step({data, labels});

  const auto counter = reinterpret_cast<long* (*)(const char*)>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "stand_in_count"));
  if (counter == nullptr) throw Error("it runs only on the stand-in");
  for (const char* name : {"launches", "flops", "tensor core flops", "reduced bytes", "host waits",
                           "allocations", "nccl groups", "graph launches"})
    *counter(name) = 0;
  step({data, labels});
  const auto share = [&](const char* part, const char* whole) {
    return static_cast<double>(*counter(part)) / static_cast<double>(std::max(*counter(whole), 1L));
  };
  Json kernels = Json::array();
  for (const auto& [source, bytes] : reads_of(spec, each, ranks))
    kernels.push_back({{"source", source}, {"reads", bytes}});
  return {{"launches", *counter("launches")},
          {"tensor_core_share", share("tensor core flops", "flops")},
          {"overlapped_share", share("overlapped bytes", "reduced bytes")},
          {"host_waits", *counter("host waits")},
          {"allocations", *counter("allocations")},
          {"nccl_groups", *counter("nccl groups")},
          {"graphs", *counter("graph launches")},
          {"prelude", cuda::prelude},
          {"kernels", kernels}};
}

}  // namespace
}  // namespace tutti::test

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("give gpt2 or resnet50, and the number of ranks");
  std::cout << tutti::test::count(argv[1], std::stoi(argv[2])) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
