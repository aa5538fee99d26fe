#include "compile/passes/differentiate.hpp"

#include <algorithm>

#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

bool is_combine(const Node& node) {
  const auto* reduction = node.as<op::Reduction>();
  return node.as<op::Collective>() ||
         (reduction != nullptr && reduction->scope != Level::micro_batch);
}

// How often a node reads its inputs: once for the team, for each worker or for each micro-batch.
// The terms of its inputs' gradients are at that level.
Level reading_level(const Node& node) {
  if (const auto* collective = node.as<op::Collective>()) return collective->per;
  return is_combine(node) ? Level::micro_batch : node.level;
}

// x times the number of rows at one level, divided by the number at another.
Expr scaled(const Expr& x, Level numerator, Level denominator) {
  if (numerator == denominator) return x;
  return x * (extent(rows_at(numerator), x.dtype()) / extent(rows_at(denominator), x.dtype()));
}

// Micro-batch i counts in the reduced gradient with a weight a_i: its rows over the rows of this
// level. That is n_i / N for an average, and 1 for a sum.
Level weight_denominator(std::optional<Reduce> reduced_by) {
  return reduced_by == Reduce::avg ? Level::team : Level::micro_batch;
}

// One walk back through the graph. `floor` is the level of the scalar: there is one scalar for the
// team, for each worker or for each micro-batch. No gradient is summed over any wider group.
class Sweep {
 public:
  Sweep(Graph& graph, OpLowering& ops, const std::vector<bool>& varying, Level floor,
        std::optional<Reduce> reduced_by = {})
      : graph_(graph),
        ops_(ops),
        varying_(varying),
        floor_(floor),
        reduced_by_(reduced_by),
        denominator_(weight_denominator(floor == Level::micro_batch ? reduced_by : std::nullopt)),
        terms_(varying.size()),
        totals_(varying.size()) {}

  // Starts the gradient for `value` with what `make_term` returns.
  void seed(const Expr& value, Level level, auto make_term) {
    as_gradient_of(graph_.id(value), [&] { add_term(value, make_term(), level); });
  }

  void run() {
    for (NodeId id = static_cast<NodeId>(terms_.size()) - 1; id >= 0; --id) {
      if (terms_[id].empty()) continue;
      as_gradient_of(id, [&] {
        const Node& node = graph_[id];
        made_ = totals_[id] = sum_terms(id);
        if (std::ranges::none_of(node.inputs, [&](const Expr& input) { return varies(input); }))
          return;
        if (is_combine(node) && node.level < floor_) return stopped_at.push_back(graph_.value(id));
        apply_rule(id);
      });
    }
  }

  Expr gradient(const Expr& value) const {
    const NodeId id = graph_.id(value);
    return id >= std::ssize(totals_) || totals_[id].empty() ? Expr() : totals_[id][index_of(value)];
  }

  Exprs stopped_at;  // The combines over a wider group than `floor`. The walk did not pass them.

 private:
  // The gradients of slices are mostly zeros, so they are kept apart until all can be joined.
  struct Terms {
    Expr total;
    Exprs padded;
  };

  // The nodes that `body` makes cite the line of node `id`, and belong to its stage.
  void as_gradient_of(NodeId id, auto body) {
    const auto location = LocationScope::overriding(gradient_of(graph_[id].origin));
    body();
    graph_.add(std::exchange(made_, {}), {graph_.attributes(id).stage, true});
  }

  bool varies(const Expr& value) const {
    return is_float(value.dtype()) && varying_[graph_.id(value)];
  }

  // There is one `term` for each group of this level.
  void add_term(const Expr& value, const Expr& term, Level level) {
    auto& results = terms_[graph_.id(value)];
    results.resize(node_of(value).results.size());
    Terms& terms = results[index_of(value)][static_cast<std::size_t>(std::max(level, floor_))];
    is_padded(term) ? terms.padded.push_back(term) : accumulate(terms.total, term);
    made_.push_back(is_padded(term) ? term : terms.total);
  }

  // The gradient for each result of a node. Terms from a narrower level than the node's own are
  // summed over the node's group. Those of one level were added up first, so a value needs at most
  // two collectives however often it is used.
  Exprs sum_terms(NodeId id) const {
    const Level own = std::max(graph_[id].level, floor_);
    Exprs gradients;
    for (const auto& terms : terms_[id]) {
      Expr& total = gradients.emplace_back();
      for (const Level level : {Level::team, Level::worker, Level::micro_batch}) {
        auto [term, padded] = terms[static_cast<std::size_t>(level)];
        for (const Expr& joined : join_padded(padded)) accumulate(term, joined);
        if (is_empty(term)) continue;
        accumulate(total,
                   level > own ? make(op::Collective{Reduce::sum, own, level}, {term}) : term);
      }
    }
    return gradients;
  }

  // Passes the gradients for a node's results on to its inputs.
  void apply_rule(NodeId id) {
    const Node& node = graph_[id];
    require_gradient(node);
    const Exprs results = results_of(graph_.value(id));
    Exprs gradients = totals_[id];
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (is_empty(gradients[i])) gradients[i] = zeros_like(results[i]);
    }
    const auto* running = node.as<op::Cumsum>();
    if (running != nullptr && running->scope < floor_) refuse_shared();
    // An expert sums over the rows of all micro-batches at once. So gradients are multiplied by
    // their micro-batch's weight on their way there, and divided by it on their way back.
    if (node.as<op::Retrieve>())
      gradients[0] = scaled(gradients[0], Level::micro_batch, denominator_);
    std::vector<bool> wanted =
        map_to_vector(node.inputs, [&](const Expr& input) { return varies(input); });
    Exprs terms = apply_gradient_rule(node.op, {node.inputs, results, gradients, wanted});
    const auto* kernel = node.as<op::UserKernel>();
    const Level scope = kernel != nullptr && !expert_of(node) ? std::max(kernel->scope, floor_)
                                                              : Level::micro_batch;
    if (scope != Level::micro_batch) lower_users_rule(id, gradients, terms, scope);
    for (std::size_t i = 0; i < terms.size(); ++i) {
      if (!wanted[i] || is_empty(terms[i])) continue;
      const Expr& input = node.inputs[i];
      // Where the op assumed that a symbol equals a number, the two may spell a Dim differently.
      const Expr term = broadcast(terms[i], input.dims());
      if (node.as<op::Dispatch>()) {
        add_term(input, scaled(term, denominator_, Level::micro_batch), Level::micro_batch);
      } else if (std::ranges::any_of(results, is_at_expert) && !is_at_expert(input)) {
        add_term(input, for_experts_weight(term), Level::team);
      } else {
        add_term(input, term,
                 has_rows(input) ? reading_level(node) : std::min(scope, reading_level(node)));
      }
    }
  }

  // The library's rules make lowered ops. A kernel's rule is the user's code, which was written for
  // one device, so that a mean in it is over all the rows of `scope`. This lowers the nodes it
  // made.
  void lower_users_rule(NodeId kernel, const Exprs& given, Exprs& terms, Level scope) {
    const Attributes attributes{graph_.attributes(kernel).stage, true};
    graph_.add(given, attributes);
    const NodeId first = graph_.size();
    graph_.add(terms, attributes);
    std::vector<Exprs> lowered;
    const auto translate = [&](const Expr& x) {
      return is_empty(x) || graph_.id(x) < first ? x : lowered[graph_.id(x) - first][index_of(x)];
    };
    for (NodeId id = first; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      const bool stays = is_source(node) || needs_lowering(node);  // `lower` refuses the latter.
      lowered.push_back(
          stays ? results_of(graph_.value(id))
                : ops_.lower(node, node.op, map_to_vector(node.inputs, translate), scope));
    }
    terms = map_to_vector(terms, translate);
  }

  // `term` covers the whole batch already. Where each micro-batch has a gradient of its own, each
  // gets all of it for an average, and the share n_i / N for a sum.
  Expr for_experts_weight(const Expr& term) const {
    if (floor_ != Level::team && (floor_ != Level::micro_batch || !reduced_by_)) refuse_shared();
    const Expr whole = make(op::Collective{Reduce::sum, Level::team}, {term});
    return floor_ == Level::team ? whole : scaled(whole, denominator_, Level::team);
  }

  [[noreturn]] static void refuse_shared() {
    refuse("it works on the rows of all workers together, so no worker has a gradient of its own; ",
           "differentiate a scalar of the whole batch, as nn::Sync::global does");
  }

  Graph& graph_;
  OpLowering& ops_;
  const std::vector<bool>& varying_;
  Level floor_;
  std::optional<Reduce> reduced_by_;
  Level denominator_;
  std::vector<std::vector<std::array<Terms, 3>>> terms_;  // By node, result and Level.
  std::vector<Exprs> totals_;                             // By node and result.
  Exprs made_;                                            // Not yet added to the graph.
};

}  // namespace

Exprs differentiate(Graph& graph, OpLowering& ops, const Expr& scalar, const Exprs& values,
                    std::optional<Reduce> reduced_by) {
  const std::vector<bool> varying = find_varying(graph, values, graph.id(scalar));
  const Level level = node_of(scalar).level;
  Sweep own(graph, ops, varying, level, reduced_by);
  own.seed(scalar, level, [&] { return ones_like(scalar); });
  own.run();
  Exprs gradients = map_to_vector(values, [&](const Expr& value) { return own.gradient(value); });
  if (own.stopped_at.empty()) return gradients;

  if (level != Level::micro_batch || !reduced_by) {
    const auto location = LocationScope::overriding(gradient_of(node_of(own.stopped_at[0]).origin));
    refuse("the scalar ", describe(scalar), " differs from worker to worker but depends on this ",
           "combine, so no worker has a gradient of its own; differentiate a scalar that is ",
           "combined over the team, average the gradient before you clip or square it, or use "
           "stop_gradient");
  }
  // The team will reduce the gradients g_i to sum_i a_i g_i, where a_i is n_i / N for an average
  // and 1 for a sum. That must be the gradient of L = sum_i a_i L_i. What flows through a combine c
  // is dL/dc = sum_i a_i dL_i/dc, so a second sweep, for the whole team, starts from that. Its
  // result G is then shared out so that it reduces to G. For a weight, each micro-batch adds all of
  // G to an average, or n_i / N of it to a sum. A value with rows divides its own part by a_i.
  const Level denominator = weight_denominator(reduced_by);
  Sweep whole(graph, ops, varying, Level::team);
  std::vector<bool> is_stop(graph.size());
  for (const Expr& combined : own.stopped_at) {
    is_stop[graph.id(combined)] = true;
    whole.seed(combined, Level::micro_batch,
               [&] { return scaled(own.gradient(combined), Level::micro_batch, denominator); });
  }
  whole.run();
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Expr part = whole.gradient(values[i]);
    if (is_empty(part)) continue;
    // For a combine at which the first sweep stopped, `part` includes the first sweep's term.
    if (is_stop[graph.id(values[i])]) gradients[i] = Expr();
    accumulate(gradients[i], scaled(part, denominator, node_of(values[i]).level));
    graph.add({&gradients[i], 1}, {graph.attributes(graph.id(values[i])).stage, true});
  }
  return gradients;
}

}  // namespace tutti::detail
