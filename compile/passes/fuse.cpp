// Makes an op::Fused of each group of ops that fusion_groups.hpp has chosen.
#include <algorithm>

#include "compile/passes/fusion_groups.hpp"
#include "compile/passes/passes.hpp"
#include "core/archive.hpp"

namespace tutti::detail {
namespace {

using op::Fused;

// Writes the program of one loop. Equal values are computed once.
class ProgramWriter {
 public:
  ProgramWriter(const FusedLoop& loop, Level level) : loop_(loop) {
    fused = {.dims = loop.dims(), .level = level, .sharded = loop.sharded, .form = loop.form};
    if (loop.form == FusedLoop::Form::plain) return;
    fused.first_reduced = loop.axes_before(loop.length * loop.inner);
    fused.last_reduced = loop.axes_before(loop.inner) - 1;
  }

  int add(Fused::Value value) {
    Writer key;
    key(value);
    const auto [entry, is_new] = known_.emplace(key.take(), fused.values.size());
    if (is_new) fused.values.push_back(std::move(value));
    return entry->second;
  }

  // Reads `stored`, which is the view's base in the new graph, for an op on `count` elements.
  int load(const Expr& stored, StridedView view, Dim count) {
    const auto is_it = [&](const Expr& other) { return same_value(other, stored); };
    Fused::Load load{static_cast<int>(std::ranges::find_if(inputs, is_it) - inputs.begin())};
    if (load.input == std::ssize(inputs)) inputs.push_back(stored);
    if (count != loop_.count) view = view.repeated(loop_.length);
    if (loop_.count != 0 && view.repeats() != Dim(1)) {
      const auto runs = view.along(fused.dims);
      for (const StridedView::Axes& run : runs.value()) load.strides.push_back(run.at(0).stride);
      load.offsets = view.offsets;
      load.is_dense = false;
    }
    return add({stored.dtype(), std::move(load)});
  }

  int draw(const op::Uniform& mask) {
    const Dim per_row = rows_in(mask.dims) == 0 ? 0 : without_rows(product(mask.dims));
    const int number = add({DType::f32, Fused::Draw{mask.ordinal, per_row}});
    const int least = add({DType::f32, Number(mask.threshold)});
    return add({DType::boolean, Fused::Apply{Fn::less_equal, {least, number}}});
  }

  Fused fused;
  Exprs inputs;

 private:
  const FusedLoop& loop_;
  std::unordered_map<std::string, int> known_;
};

class Fusion {
 public:
  Fusion(const Graph& graph, Fusing fusing)
      : graph_(graph),
        groups_(graph, fusing),
        merge_(fusing != Fusing::none),
        results_(graph.size()) {}

  Graph run() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (groups_.group_of(id) == id && groups_.is_stored(id) && results_[id].empty()) build(id);
    }
    const Exprs outputs = map_to_vector(
        graph_.outputs(), [&](const GraphOutput& output) { return translate(output.value); });
    fused_.set_outputs(graph_,
                       [next = outputs.begin()](const GraphOutput&) mutable { return *next++; });
    return std::move(fused_);
  }

 private:
  // A reshape, or a group with two sums, is built when it is first asked for.
  Expr translate(const Expr& old) {
    const NodeId id = graph_.id(old);
    if (results_[id].empty()) build(groups_.group_of(id));
    return results_[id][index_of(old)];
  }

  void build(NodeId last) {
    const Node& node = graph_[last];
    const auto location = LocationScope::overriding(node.origin);
    const FusionGroups::Group* group = groups_.group(last);
    // A reduction of a value that is in memory anyway has a kernel of its own.
    const auto reads_memory = [&] {
      const StridedView view = groups_.operand(last, 0);
      return view.repeats() == Dim(1) && !view.widens && !node_of(view.base).as<op::Fill>();
    };
    if (group == nullptr) {
      const Exprs inputs = map_to_vector(node.inputs, [&](const Expr& x) { return translate(x); });
      results_[last] = rebuild(graph_.value(last), inputs);
    } else if (group->members.size() == 1 && node.as<op::Reduction>() &&
               !node.as<op::Reduction>()->gives_f64 && reads_memory()) {
      const Expr operand = translate(groups_.operand(last, 0).base);
      const Dims& dims = node.inputs[0].dims();
      results_[last] = make_all(
          node.op, {operand.dims() == dims ? operand : make(op::Reshape{dims}, {operand})});
    } else {
      build_loop(last, *group);
    }
    fused_.add(results_[last], graph_.attributes(last));
  }

  // Sets the results of the group's stored members.
  void build_loop(NodeId last, const FusionGroups::Group& group) {
    ProgramWriter program(group.loop, graph_[last].level);
    std::unordered_map<NodeId, int> computed;  // From a member to its value.
    const auto read = [&](NodeId id, std::size_t index) {
      const StridedView view = groups_.operand(id, index);
      const Expr& value = is_free(graph_[id]) ? graph_.value(id) : graph_[id].inputs[index];
      const auto* fill = node_of(view.base).as<op::Fill>();
      if (fill != nullptr && (merge_ || graph_[id].inputs.empty()))
        return program.add({value.dtype(), fill->value});
      const auto member = computed.find(graph_.id(view.base));
      const int base = member != computed.end()
                           ? member->second
                           : program.load(translate(view.base), view, product(value.dims()));
      return view.widens ? program.add({DType::f32, Fused::Apply{Fn::cast, {base}}}) : base;
    };

    const auto sums_columns = [&](NodeId id) {
      return group.loop.form == FusedLoop::Form::rows && is_fusable_sum(graph_[id]);
    };

    std::vector<NodeId> stored;
    for (auto id = group.members.rbegin(); id != group.members.rend(); ++id) {
      const Node& node = graph_[*id];
      int value = node.as<op::Uniform>() ? program.draw(*node.as<op::Uniform>()) : read(*id, 0);
      if (const auto* map = node.as<op::Map>(); map != nullptr && !is_free(node)) {
        Fused::Apply apply{map->fn, {value}};
        for (std::size_t i = 1; i < node.inputs.size(); ++i) apply.arguments[i] = read(*id, i);
        value = program.add({node.results[0].dtype, apply});
      } else if (node.as<op::Reduction>() && group.loop.form == FusedLoop::Form::rows &&
                 !sums_columns(*id)) {
        value =
            program.add({DType::f32, Fused::Reduce{node.as<op::Reduction>()->reduce_op, value}});
      }
      computed[*id] = value;
      if (groups_.is_stored(*id)) stored.push_back(*id);
    }
    const auto reduced = std::ranges::stable_partition(
        stored, [&](NodeId id) { return product(graph_.value(id).dims()) == group.loop.count; });
    program.fused.reduced_outputs = static_cast<int>(reduced.size());
    program.fused.column_sums =
        static_cast<int>(std::ranges::stable_partition(reduced, std::not_fn(sums_columns)).size());
    const auto* last_sum = graph_[last].as<op::Reduction>();
    program.fused.f64_sums = last_sum != nullptr && last_sum->gives_f64;
    for (const NodeId id : stored) {
      const ValueType& type = graph_[id].results[0];
      program.fused.outputs.push_back(
          {computed[id], type.dims, type.rows.least_inner, type.rows.most_inner});
    }
    const Exprs results = make_all(std::move(program.fused), std::move(program.inputs));
    for (std::size_t i = 0; i < stored.size(); ++i) results_[stored[i]] = {results[i]};
  }

  const Graph& graph_;
  FusionGroups groups_;
  bool merge_;
  Graph fused_;
  std::vector<Exprs> results_;  // By node: its values in the new graph, once it is built.
};

}  // namespace

bool needs_fusing(const Node& node) { return node.as<op::Map>() || is_free(node); }

Graph fuse(const Graph& graph, Fusing fusing) { return Fusion(graph, fusing).run(); }

}  // namespace tutti::detail
