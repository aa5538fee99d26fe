#include "compile/passes/differentiate.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

void accumulate(Expr& total, const Expr& term) { total = is_empty(total) ? term : total + term; }

bool is_combine(const Node& node) {
  const auto* reduction = node.as<op::Reduction>();
  return node.as<op::Collective>() ||
         (reduction != nullptr && reduction->scope != Level::micro_batch);
}

// The level at which a node reads its inputs.
Level reading_level(const Node& node) {
  if (const auto* collect = node.as<op::Collective>()) return collect->per;
  return is_combine(node) ? Level::micro_batch : node.level;
}

Origin gradient_origin(const Node& node) {
  return {node.origin.location, node.origin.call, true, node.origin.stage};
}

// x times the ratio of two counts of rows.
Expr scaled(const Expr& x, Level above, Level below) {
  if (above == below) return x;
  return x * (extent(rows_at(above), x.dtype()) / extent(rows_at(below), x.dtype()));
}

// One pass back through the graph, for a scalar of which there is one for each `floor`.
class Sweep {
 public:
  Sweep(const Exprs& order, const std::unordered_set<const Node*>& varying, Level floor,
        std::optional<Reduce> reduced_by = {})
      : order_(order), varying_(varying), floor_(floor), reduced_by_(reduced_by) {}

  // Adds a term of the gradient for `value`, of which there is one for each `level`.
  void add(const Expr& value, const Expr& term, Level level) {
    auto& results = terms_[&node_of(value)];
    results.resize(node_of(value).results.size());
    accumulate(results[index_of(value)][static_cast<std::size_t>(std::max(level, floor_))], term);
  }

  void run() {
    for (auto value = order_.rbegin(); value != order_.rend(); ++value) {
      const Node& node = node_of(*value);
      if (!terms_.contains(&node)) continue;
      const LocationScope location(gradient_origin(node));
      Exprs& gradients = totals_[&node] = totals(node);
      if (std::ranges::none_of(node.inputs, [&](const Expr& input) { return varies(input); }))
        continue;
      if (is_combine(node) && node.level < floor_) {
        stopped_at.push_back(*value);
      } else {
        pass_back(*value, gradients);
      }
    }
  }

  Expr gradient(const Expr& value) const {
    const auto found = totals_.find(&node_of(value));
    return found == totals_.end() ? Expr() : found->second[index_of(value)];
  }

  Exprs stopped_at;  // The combines that reach beyond `floor`.

 private:
  bool varies(const Expr& value) const {
    return is_float(value.dtype()) && varying_.contains(&node_of(value));
  }

  // Terms from one level are added first, so that a value needs at most two combines.
  Exprs totals(const Node& node) {
    const Level own = std::max(node.level, floor_);
    Exprs gradients;
    for (const auto& terms : terms_.at(&node)) {
      Expr& total = gradients.emplace_back();
      for (const Level level : {Level::team, Level::worker, Level::micro_batch}) {
        const Expr& term = terms[static_cast<std::size_t>(level)];
        if (is_empty(term)) continue;
        accumulate(total,
                   level > own ? make(op::Collective{Reduce::sum, own, level}, {term}) : term);
      }
    }
    return gradients;
  }

  void pass_back(const Expr& value, Exprs gradients) {
    const Node& node = node_of(value);
    require_gradient(node);
    const Exprs results = results_of(value);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (is_empty(gradients[i])) gradients[i] = zeros_like(results[i]);
    }
    const auto* scan = node.as<op::Scan>();
    if (scan != nullptr && scan->scope < floor_) refuse_shared();
    if (node.as<op::Retrieve>())
      gradients[0] = scaled(gradients[0], Level::micro_batch, weighted());
    std::vector<bool> wanted;
    for (const Expr& input : node.inputs) wanted.push_back(varies(input));
    const Backward backward{node.inputs, results, gradients, wanted};
    const Exprs terms = std::visit(
        [&](const auto& op) -> Exprs {
          if constexpr (requires { op.gradient(backward); }) return op.gradient(backward);
          refuse("it has no gradient of its own, so there is no second derivative through it");
        },
        node.op);
    for (std::size_t i = 0; i < terms.size(); ++i) {
      if (!wanted[i] || is_empty(terms[i])) continue;
      // The dims may be spelled differently, where the op took a name to equal a number.
      const Expr term = broadcast(terms[i], node.inputs[i].dims());
      if (node.as<op::Dispatch>()) {
        add(node.inputs[i], scaled(term, weighted(), Level::micro_batch), Level::micro_batch);
      } else if (is_routed(value) && !is_routed(node.inputs[i])) {
        add(node.inputs[i], leaving_a_place(term), Level::team);
      } else {
        add(node.inputs[i], term, reading_level(node));
      }
    }
  }

  // A place sums over the rows of all micro-batches at once. So those that are to be averaged carry
  // their weight while they are there, and each micro-batch gets what makes the reduced gradients
  // come right.
  Level weighted() const {
    return floor_ == Level::micro_batch && reduced_by_ == Reduce::avg ? Level::team
                                                                      : Level::micro_batch;
  }

  Expr leaving_a_place(const Expr& term) const {
    if (floor_ != Level::team && (floor_ != Level::micro_batch || !reduced_by_)) refuse_shared();
    const Expr whole = make(op::Collective{Reduce::sum, Level::team}, {term});
    return floor_ == Level::team ? whole : scaled(whole, weighted(), Level::team);
  }

  [[noreturn]] static void refuse_shared() {
    refuse("it works on the rows of all workers together, so no worker has a gradient of its own; ",
           "differentiate a scalar of the whole batch, as nn::Sync::global does");
  }

  const Exprs& order_;
  const std::unordered_set<const Node*>& varying_;
  Level floor_;
  std::optional<Reduce> reduced_by_;
  std::unordered_map<const Node*, std::vector<std::array<Expr, 3>>> terms_;  // By result and level.
  std::unordered_map<const Node*, Exprs> totals_;
};

}  // namespace

Exprs differentiate(const Expr& scalar, const Exprs& values, std::optional<Reduce> reduced_by) {
  const Exprs order = in_order({&scalar, 1});
  const auto varying = find_varying(order, values);
  const Level level = node_of(scalar).level;
  Sweep own(order, varying, level, reduced_by);
  {
    const LocationScope location(gradient_origin(node_of(scalar)));
    own.add(scalar, ones_like(scalar), level);
  }
  own.run();
  Exprs gradients;
  for (const Expr& value : values) gradients.push_back(own.gradient(value));
  if (own.stopped_at.empty()) return gradients;

  // What passes through those combines belongs to the reduced scalar as a whole. Each micro-batch
  // gets the part of it that makes the reduced gradients come out right.
  const LocationScope location(gradient_origin(node_of(own.stopped_at[0])));
  if (level != Level::micro_batch || !reduced_by) {
    refuse("the scalar ", describe(scalar), " differs from worker to worker but depends on this ",
           "combine, so no worker has a gradient of its own; differentiate a scalar that is ",
           "combined over the team, or use stop_gradient");
  }
  const Level weighted = *reduced_by == Reduce::avg ? Level::team : Level::micro_batch;
  Sweep whole(order, varying, Level::team);
  for (const Expr& combined : own.stopped_at) {
    whole.add(combined, scaled(own.gradient(combined), Level::micro_batch, weighted),
              Level::micro_batch);
  }
  whole.run();
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Expr part = whole.gradient(values[i]);
    if (is_empty(part)) continue;
    // For a combine that the first sweep stopped at, `part` has the first sweep's term in it.
    const auto is_value = [&](const Expr& combined) { return same_value(combined, values[i]); };
    if (std::ranges::any_of(own.stopped_at, is_value)) gradients[i] = Expr();
    accumulate(gradients[i], scaled(part, weighted, node_of(values[i]).level));
  }
  return gradients;
}

}  // namespace tutti::detail
