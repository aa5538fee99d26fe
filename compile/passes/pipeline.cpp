#include "compile/passes/pipeline.hpp"

#include <iostream>

#include "compile/graph/print.hpp"
#include "compile/passes/verify.hpp"
#include "core/environment.hpp"

namespace tutti::detail {
namespace {

using Options = const PassOptions&;

struct Pass {
  Phase phase;
  const char* name;
  Graph (*run)(Graph& graph, Options options);  // It may move from the graph.
  bool PassOptions::* only_if = nullptr;
  NodeTest removes = nullptr;  // From this pass on, the verifier allows no such node.
};

template <auto pass>
Graph plain(Graph& graph, Options /*options*/) {
  return pass(std::move(graph));
}

bool needs_splitting(const Node& node) {
  return (node.as<op::Reduction>() && !node.as<op::Reduction>()->is_simple()) ||
         (node.as<op::Cumsum>() && node.as<op::Cumsum>()->scope != Level::micro_batch);
}

constexpr Pass passes[] = {
    {Phase::prepare, "apply_givens",
     [](Graph& g, Options o) {
       return o.givens.empty() ? std::move(g) : apply_givens(g, o.givens);
     }},
    {Phase::prepare, "assign_stages", plain<assign_stages>},
    {Phase::lower, "lower", [](Graph& g, Options o) { return lower(g, o.for_gpus, o.autocast); },
     nullptr, needs_lowering},
    {Phase::lower, "gather_outputs", plain<gather_outputs>},
    {Phase::legalize, "keep_channels_last", plain<keep_channels_last>, &PassOptions::optimize},
    {Phase::legalize, "keep_heads_last", plain<keep_heads_last>, &PassOptions::optimize},
    {Phase::legalize, "draw_in_attention", plain<draw_in_attention>, &PassOptions::optimize},
    {Phase::legalize, "merge_losses",
     [](Graph& g, Options o) { return merge_losses(std::move(g), o.for_gpus); }},
    {Phase::legalize, "mix_precision",
     [](Graph& g, Options o) { return mix_precision(std::move(g), o.autocast); }},
    {Phase::legalize, "pad_products", plain<pad_products>, &PassOptions::for_gpus},
    {Phase::legalize, "split_reductions", plain<split_reductions>, nullptr, needs_splitting},
    {Phase::legalize, "lower_all_to_all", plain<lower_all_to_all>, &PassOptions::has_experts},
    {Phase::legalize, "sparsify_lookups", plain<sparsify_lookups>, &PassOptions::sparse_lookups},
    {Phase::optimize, "expand_row_updates", plain<expand_row_updates>,
     &PassOptions::keeps_variables},
    {Phase::optimize, "simplify", plain<simplify>, &PassOptions::optimize},
    {Phase::optimize, "merge_exchanges",
     [](Graph& g, Options o) { return merge_exchanges(std::move(g), o.for_gpus && o.has_peers); },
     &PassOptions::merges_exchanges},
    {Phase::optimize, "compile_scans",
     [](Graph& g, Options o) { return compile_scans(std::move(g), o.optimize); }},
    {Phase::optimize, "fuse_relu_into_pooling", plain<fuse_relu_into_pooling>,
     &PassOptions::optimize},
    {Phase::optimize, "scatter_in_place",
     [](Graph& g, Options o) {
       return o.model_parallel || o.has_experts ? std::move(g) : scatter_in_place(std::move(g));
     },
     &PassOptions::optimize},
    {Phase::optimize, "shard_updates", plain<shard_updates>, &PassOptions::shards_updates},
    {Phase::optimize, "recompute_activations", plain<recompute_activations>,
     &PassOptions::recomputes},
    {Phase::optimize, "fuse_biases", plain<fuse_biases>, &PassOptions::optimizes_for_gpus},
    {Phase::optimize, "use_flash_attention", plain<use_flash_attention>,
     &PassOptions::optimizes_for_gpus},
    {Phase::optimize, "select_halves", plain<select_halves>, &PassOptions::fuses_for_gpus},
    {Phase::optimize, "rematerialize", plain<rematerialize>, &PassOptions::optimize},
    {Phase::optimize, "inline_producers", plain<inline_producers>, &PassOptions::fuses_for_gpus},
    {Phase::optimize, "fuse",
     [](Graph& g, Options o) {
       return fuse(g, o.fuses_for_gpus ? Fusing::for_gpus
                      : o.optimize     ? Fusing::usual
                                       : Fusing::none);
     },
     nullptr, needs_fusing},
    {Phase::optimize, "assign_placements",
     [](Graph& g, Options o) { return assign_placements(std::move(g), o.stages); },
     &PassOptions::model_parallel},
};

std::string listing(const Graph& graph) {
  const GraphText text = graph_text(graph);
  std::string lines;
  for (const auto& [line, origin] : text.lines) lines += line + '\n';
  for (std::size_t i = 0; const GraphOutput& output : graph.outputs()) {
    lines += output.is_result() ? "output " : source_name(output.variable) + " := ";
    lines += text.outputs[i++] + '\n';
  }
  return lines;
}

}  // namespace

Graph run_passes(Graph graph, Phase phase, const PassOptions& options) {
  const bool verifies = is_switched_on("TUTTI_VERIFY_GRAPHS");
  const bool dumps = is_switched_on("TUTTI_DUMP_GRAPHS");
  std::string shown = dumps ? listing(graph) : "";
  if (phase == Phase::prepare) dump("as written", [&] { return shown; });
  std::vector<NodeTest> removed;
  for (const Pass& pass : passes) {
    if (pass.removes != nullptr) removed.push_back(pass.removes);
    if (pass.phase != phase || (pass.only_if != nullptr && !(options.*pass.only_if))) continue;
    const std::vector<GraphOutput> outputs =
        verifies ? graph.outputs() : std::vector<GraphOutput>();
    graph = pass.run(graph, options);
    if (const std::string text = dumps ? listing(graph) : ""; text != shown)
      dump(cat("after ", pass.name), [&] { return shown = text; });
    if (verifies) verify(graph, outputs, pass.phase, pass.name, removed);
  }
  return graph;
}

void dump(std::string_view heading, const std::function<std::string()>& text) {
  if (is_switched_on("TUTTI_DUMP_GRAPHS")) std::cerr << cat("// ", heading, '\n', text(), '\n');
}

}  // namespace tutti::detail
