// The gradient of a look-up is zero in all the rows that the batch did not touch, so it need not be
// a whole table. The pass follows it through elementwise ops. If those end only in updates and in
// sums of zeros, it redoes them on the touched rows, which then replace those of the table.
//
// It also works out what each value is in the untouched rows. An update that leaves them as they
// are needs no more. Any other is first applied to the whole table, with zero for the gradient.
// Like any sparse update, it takes 0 * x to be 0 there, even if x is a NaN.
#include <algorithm>
#include <map>
#include <set>

#include "compile/ops/build.hpp"
#include "compile/passes/passes.hpp"
#include "compile/passes/untouched_rows.hpp"

namespace tutti::detail {
namespace {

// For a smaller table, the dense gradient costs less than to sort the indices.
constexpr std::int64_t least_table_rows = 1 << 10;
constexpr std::int64_t least_table_elements = 1 << 17;
constexpr int most_depth = 32;  // Of the ops between a variable and the gradient that it meets.

bool is_elementwise(const Node& node) { return node.as<op::Map>() || node.as<op::Identity>(); }

// The gradient of one look-up, times the weight of its micro-batch if that is averaged.
struct Term {
  Expr value;
  bool is_summed = false;  // A collective sums it over the micro-batches.
  Expr weight{};
};

// Whether it multiplies its first operand by a number of the micro-batch, as an average does.
bool is_weighting(const Node& node) {
  const auto* map = node.as<op::Map>();
  return map != nullptr && map->fn == Fn::mul && node.level == Level::micro_batch &&
         node_of(node.inputs[1]).as<op::Broadcast>() && is_repeated_scalar(node_of(node.inputs[1]));
}

// Adds the terms of which `value` is the sum. Returns false if it is anything else.
bool find_terms(const Expr& value, std::vector<Term>& terms) {
  for (std::vector<Term> left{{value}}; !left.empty();) {
    const Term sum = std::move(left.back());
    left.pop_back();
    const Node& node = node_of(sum.value);
    const auto* collective = node.as<op::Collective>();
    const auto* map = node.as<op::Map>();
    if (const auto* scatter = node.as<op::ScatterAdd>()) {
      const auto fits = [&](const Expr& operand) {
        return sum.is_summed ? has_rows(operand) && rows_in(operand.dims()) == 1
                             : node_of(operand).level == Level::team;
      };
      if (scatter->take.axis != 0 || scatter->take.along || !std::ranges::all_of(node.inputs, fits))
        return false;
      terms.push_back(sum);
    } else if (collective != nullptr && collective->reduce == Reduce::sum && !sum.is_summed &&
               collective->scope == Level::team && collective->per == Level::micro_batch) {
      left.push_back({node.inputs[0], true});
    } else if (is_weighting(node) && sum.is_summed && is_empty(sum.weight)) {
      left.push_back({node.inputs[0], true, reshaped(node_of(node.inputs[1]).inputs[0], {})});
    } else if (node.as<op::Identity>() || (map != nullptr && map->fn == Fn::add)) {
      for (int i = map != nullptr ? 1 : 0; i >= 0; --i)
        left.push_back({node.inputs[i], sum.is_summed, sum.weight});
    } else {
      return false;
    }
  }
  return true;
}

// For sorted indices: whether each differs from the one before it.
Expr starts_run(const Expr& sorted) {
  const Expr position = arange(sorted.dims()[0], DType::i64);
  const Expr before = take(sorted, maximum(position - 1, 0), 0);
  return logical_or(equal(position, 0), not_equal(sorted, before));
}

// A vector with an element for each row of `like`, shaped to broadcast against that.
Expr along_rows(const Expr& vector, const Expr& like) {
  Dims dims(like.dims().size(), 1);
  dims[0] = vector.dims()[0];
  return reshaped(vector, dims);
}

// `rows`, with zeros in those that are not chosen.
Expr only_rows(const Expr& chosen, const Expr& rows) {
  return where(along_rows(chosen, rows), rows, 0);
}

class SparseLookups {
 public:
  explicit SparseLookups(const Graph& graph)
      : graph_(graph),
        sums_lookups_(graph.size()),
        known_(graph.size()),
        depth_(graph.size(), most_depth),
        is_uniform_(graph.size()),
        gradient_of_(graph.size(), -1) {
    for (const GraphOutput& output : graph.outputs()) {
      if (!output.is_result()) variables_[graph.id(output.value)] = output.variable;
    }
    for (NodeId id = 0; id < graph.size(); ++id) known_[id] = learn(id);
    // A sum comes after its terms, and only the whole of it is tried.
    std::vector<bool> is_term(graph.size());
    for (NodeId id = graph.size() - 1; id >= 0; --id) {
      if (!is_table_gradient(id)) continue;
      if (!is_term[id]) claim(id);
      for (const NodeId input : graph.inputs(id)) is_term[input] = !graph[id].as<op::ScatterAdd>();
    }
  }

  bool finds_any() const {
    return std::ranges::any_of(gradient_of_, [](NodeId id) { return id >= 0; });
  }

  // Every value that follows from a gradient becomes its touched rows.
  Exprs operator()(NodeId id, Exprs& inputs) {
    const NodeId gradient = gradient_of_[id];
    const Node& node = graph_[id];
    if (gradient < 0) return {};
    Touched& touched = touched_[gradient];
    if (id == gradient) {
      untouched_[id] = fill(Number(0), node.results[0].dtype, node.results[0].dims);
      return {coalesce(rebuild(graph_.value(id), inputs)[0], touched)};
    }
    if (node.as<op::Reduction>()) return {};
    Exprs whole = inputs;
    for (std::size_t i = 0; const NodeId input : graph_.inputs(id)) {
      if (gradient_of_[input] == gradient && untouched_.contains(input)) {
        whole[i] = untouched_[input];
      } else {
        inputs[i] = rows_of(inputs[i], touched, depth_[input] < most_depth);
      }
      ++i;
    }
    untouched_[id] = make(node.op, std::move(whole));
    return {make(node.op, inputs)};
  }

  // The updates are completed last, so that fusion finds their whole tables side by side.
  Graph run() {
    Graph next = rewrite(graph_, std::ref(*this));
    std::vector<GraphOutput> outputs = next.outputs();
    std::map<std::size_t, NodeId> sparse;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const NodeId id = graph_.id(graph_.outputs()[i].value);
      if (!untouched_.contains(id)) continue;
      sparse[i] = id;
      if (is_kept_.contains(id)) untouched_[id] = outputs[i].variable;
    }
    for (const auto& [i, id] : sparse) next.add({&untouched_[id], 1}, {});
    for (const auto& [i, id] : sparse) {
      const auto location = LocationScope::overriding(graph_[id].origin);
      Expr& value = outputs[i].value;
      value = make(op::ReplaceRows{}, {untouched_[id], touched_[gradient_of_[id]].indices, value});
      next.add({&value, 1}, {});
    }
    next.set_outputs(std::move(outputs));
    return next;
  }

 private:
  // The rows that one gradient touches.
  struct Touched {
    op::Take take;
    Origin origin;  // That of the look-up, which a bad index is to cite.
    Expr indices;   // Sorted. Of a run of equal ones, the first has the row's whole gradient.
    // Those of values that do not follow from the gradient, each with that value to keep it alive.
    std::map<std::pair<const Node*, int>, std::pair<Expr, Expr>> rows;
  };

  bool is_table_gradient(NodeId id) const {
    const Dims& dims = graph_[id].results[0].dims;
    return sums_lookups_[id] && graph_[id].level == Level::team &&
           dims[0].fixed() >= least_table_rows && product(dims).fixed() >= least_table_elements;
  }

  Untouched learn(NodeId id) {
    const Node& node = graph_[id];
    const auto inputs = graph_.inputs(id);
    const auto* map = node.as<op::Map>();
    const bool adds = node.as<op::Collective>() || node.as<op::Identity>() ||
                      (map != nullptr && map->fn == Fn::add);
    sums_lookups_[id] =
        node.as<op::ScatterAdd>() || (is_weighting(node) && sums_lookups_[inputs[0]]) ||
        (adds && std::ranges::all_of(inputs, [&](NodeId in) { return sums_lookups_[in]; }));
    if (node.as<op::Variable>() || is_repeated_scalar(node)) depth_[id] = 0;
    is_uniform_[id] = is_repeated_scalar(node) ||
                      (is_elementwise(node) &&
                       std::ranges::all_of(inputs, [&](NodeId in) { return is_uniform_[in]; }));
    if (is_elementwise(node)) {
      depth_[id] = 1;
      for (const NodeId input : inputs) depth_[id] = std::max(depth_[id], depth_[input] + 1);
    }
    if (node.as<op::Variable>()) return {Untouched::same, &node};
    if (const auto* fill = node.as<op::Fill>()) {
      const double number = fill->value.real;
      return {number > 0    ? Untouched::positive
              : number < 0  ? Untouched::negative
              : number == 0 ? Untouched::zero
                            : Untouched::unknown};
    }
    if (node.as<op::Broadcast>() || node.as<op::Reshape>())
      return known_[inputs[0]].kind == Untouched::same ? Untouched() : known_[inputs[0]];
    return {};
  }

  // Marks all that follows from a gradient, if none of it needs the untouched rows.
  void claim(NodeId gradient) {
    if (std::vector<Term> terms; !find_terms(graph_.value(gradient), terms)) return;
    std::map<NodeId, Untouched> found{{gradient, {Untouched::zero}}};
    std::vector<NodeId> kept;
    bool checks_indices = false;  // Only to take the rows of an operand does that.
    bool moves_all_rows = false;
    bool meets_other_table = false;  // Such as the dense gradient of a tied weight.
    for (auto at = found.begin(); at != found.end(); ++at) {  // This meets what it adds, in order.
      const NodeId id = at->first;
      const Node& node = graph_[id];
      if (gradient_of_[id] >= 0) return;
      if (id != gradient) {
        const auto in = map_to_vector(graph_.inputs(id), [&](NodeId input) {
          checks_indices |= !found.contains(input) && !is_uniform_[input];
          meets_other_table |= !found.contains(input) && depth_[input] >= most_depth;
          return found.contains(input) ? found[input] : known_[input];
        });
        const auto* sum = node.as<op::Reduction>();
        if (sum != nullptr && sum->reduce_op == ReduceOp::sum && node.results[0].dims.empty() &&
            in[0].kind == Untouched::zero)
          continue;
        if (!is_elementwise(node) || node.level != Level::team) return;
        at->second = untouched_result(node, in);
      }
      const auto variable = variables_.find(id);
      const bool is_update = variable != variables_.end();
      if (graph_.uses(id) - std::ssize(graph_.users(id)) != (is_update ? 1 : 0)) return;
      if (is_update && at->second == Untouched{Untouched::same, &node_of(variable->second)}) {
        kept.push_back(id);
      } else if (is_update) {
        if (id == gradient || variable->second.dims() != node.results[0].dims) return;
        moves_all_rows = true;
      }
      for (const NodeId user : graph_.users(id)) found.try_emplace(user);
    }
    if (!checks_indices || (moves_all_rows && meets_other_table)) return;
    for (const auto& [id, untouched] : found) gradient_of_[id] = gradient;
    is_kept_.insert(kept.begin(), kept.end());
  }

  // Gathers the look-ups of the whole batch, and adds up those of each row. Returns the gradient's
  // rows for `touched.indices`, with zeros where an index repeats.
  static Expr coalesce(const Expr& gradient, Touched& touched) {
    std::vector<Term> terms;
    Exprs indices, values;
    find_terms(gradient, terms);
    Dims dims = gradient.dims();
    const auto whole = [](const Expr& part) {
      return has_rows(part) ? collect(part, Reduce::gather, Level::team) : part;
    };
    for (const Term& term : terms) {
      const Exprs& operands = node_of(term.value).inputs;
      const Expr picked = whole(operands[1]);
      dims[0] = product(picked.dims());
      indices.push_back(cast(reshaped(picked, {dims[0]}), DType::i64));
      values.push_back(
          reshaped(whole(is_empty(term.weight) ? operands[0] : operands[0] * term.weight), dims));
    }
    const auto joined = [](const Exprs& parts) {
      return parts.size() == 1 ? parts[0] : make(op::Concat{0}, parts);
    };
    touched.take = node_of(terms[0].value).as<op::ScatterAdd>()->take;
    touched.origin = node_of(terms[0].value).origin;
    const Expr unsorted = joined(indices);
    const Expr order = argsort(unsorted, 0);
    touched.indices = take(unsorted, order, 0);
    const Expr is_first = starts_run(touched.indices);
    const Expr run = cumsum(cast(is_first, DType::i64), 0) - 1;
    dims[0] = order.dims()[0];
    const op::Take by_row{0, false, ""};
    const Expr totals = make(op::ScatterAdd{by_row, dims}, {take(joined(values), order, 0), run});
    return only_rows(is_first, take(totals, run, 0));
  }

  // If `is_shallow`, the value's ops are redone on the rows of the variables that it comes from.
  static Expr rows_of(const Expr& value, Touched& touched, bool is_shallow) {
    const Node& node = node_of(value);
    auto& [whole, rows] = touched.rows[{&node, index_of(value)}];
    if (!is_empty(std::exchange(whole, value))) return rows;
    if (is_shallow && is_elementwise(node)) {
      return rows = make(node.op, map_to_vector(node.inputs, [&](const Expr& input) {
                           return rows_of(input, touched, true);
                         }));
    }
    if (!is_repeated_scalar(node)) {
      const auto location = LocationScope::overriding(touched.origin);
      return rows = make(touched.take, {value, touched.indices});
    }
    Dims dims = value.dims();
    dims[0] = touched.indices.dims()[0];
    const auto* number = node.as<op::Fill>();
    return rows = number != nullptr ? fill(number->value, number->dtype, dims)
                                    : broadcast(reshaped(node.inputs[0], {}), dims);
  }

  const Graph& graph_;
  std::vector<bool> sums_lookups_;  // By node: whether it is a sum of the gradients of look-ups.
  std::vector<Untouched> known_;    // By node, for those that are so whatever rows are touched.
  std::vector<int>
      depth_;  // By node: the elementwise ops from variables to it, or `most_depth` and up.
  std::vector<bool> is_uniform_;       // By node: it is made of repeated scalars alone.
  std::vector<NodeId> gradient_of_;    // By node: the gradient on whose rows it is redone, or -1.
  std::map<NodeId, Expr> variables_;   // The variable whose next value a node is.
  std::map<NodeId, Touched> touched_;  // By gradient.
  std::map<NodeId, Expr> untouched_;   // A node's whole value, if the gradient were zero.
  std::set<NodeId> is_kept_;           // The updates that leave the untouched rows as they are.
};

}  // namespace

Graph sparsify_lookups(Graph graph) {
  SparseLookups pass(graph);
  return pass.finds_any() ? pass.run() : std::move(graph);
}

Graph expand_row_updates(Graph graph) {
  const auto replaces_rows = [](const GraphOutput& output) {
    return node_of(output.value).as<op::ReplaceRows>() != nullptr;
  };
  if (std::ranges::none_of(graph.outputs(), replaces_rows)) return graph;
  return rewrite(graph, [&](NodeId id, Exprs& in) -> Exprs {
    if (!graph[id].as<op::ReplaceRows>()) return {};
    const op::Take by_row{0, false, ""};
    const Expr is_first = starts_run(in[1]);
    const Expr counts =
        make(op::ScatterAdd{by_row, {in[0].dims()[0]}}, {cast(is_first, DType::i64), in[1]});
    const Expr spread =
        make(op::ScatterAdd{by_row, in[0].dims()}, {only_rows(is_first, in[2]), in[1]});
    return {where(along_rows(counts > 0, in[0]), spread, in[0])};
  });
}

}  // namespace tutti::detail
