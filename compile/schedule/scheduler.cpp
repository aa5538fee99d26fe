#include "compile/schedule/scheduler.hpp"

#include <algorithm>
#include <unordered_set>

#include "compile/schedule/lifetimes.hpp"
#include "compile/schedule/rounds.hpp"

namespace tutti::detail {
namespace {

constexpr std::size_t bucket_bytes = std::size_t{4} << 20;
constexpr std::size_t least_compressed_bytes = 1024;  // Less may be a norm or a count.

// Named extents are not known yet, and count as 1.
std::size_t known_bytes(const Expr& value) {
  std::size_t bytes = size_of(value.dtype());
  for (const Dim dim : value.dims()) bytes *= static_cast<std::size_t>(factor_of(dim));
  return bytes;
}

bool is_per_micro_batch(const Expr& value) { return node_of(value).level == Level::micro_batch; }

Step::Kind kind_of(const Node& node) {
  if (const auto* kernel = node.as<op::UserKernel>()) return step::UserKernel{kernel->id};
  if (!routes(node)) return step::Compute{node.op};
  using enum step::AllToAll::Phase;
  return step::AllToAll{node.as<op::Route>()      ? route
                        : node.as<op::Dispatch>() ? dispatch
                                                  : retrieve,
                        route_in(node.op).route, route_in(node.op).places};
}

// With all that it needs of the rows, in order.
Exprs loop_for(Exprs combines) {
  std::unordered_set<const Node*> seen;
  for (std::size_t next = 0; next < combines.size(); ++next) {
    for (const Expr& input : node_of(combines[next]).inputs) {
      if (is_per_micro_batch(input) && seen.insert(&node_of(input)).second)
        combines.push_back(results_of(input)[0]);
    }
  }
  std::ranges::sort(combines, {}, [](const Expr& value) { return node_of(value).serial; });
  return combines;
}

class Scheduler {
 public:
  Scheduler(const PlacedGraph& placement, std::size_t results, const Exprs& sources,
            ScheduleOptions options, int rank)
      : placement_(placement),
        results_(results),
        options_(options),
        rank_(rank),
        order_(in_order(placement.graph)),
        uses_(count_uses(placement.graph, order_)) {
    for (int i = 0; i < std::ssize(sources); ++i) entry(sources[i]).source = i;
    for (int i = 0; i < static_cast<int>(results); ++i) {
      const Expr& root = placement.graph[i];
      if (gathers_into_result(root, uses_.at(&node_of(root)))) entry(root).result = i;
    }
    for (const Expr& value : order_) {
      entry(value).place = place_of_rows(value);
      entry(value).gradient = is_gradient(value);
    }
  }

  Schedule run() {
    for (const Exprs& round : assign_rounds(order_)) {
      options_.several_slices ? emit_with_loop(round) : emit_straight(round);
      finish_round(round);
    }
    for (std::size_t i = 0; i < placement_.graph.size(); ++i) deliver(i);
    end_section(false);
    find_lifetimes(schedule_, options_.overlaps);
    return std::move(schedule_);
  }

 private:
  static constexpr int elsewhere = -1;  // In place of a slot.

  struct Entry {
    int source = -1;
    int result = -1;      // Of a gather that each rank writes straight into that result.
    Symbol place{};       // See Step::expert.
    int first_step = -1;  // Of a kernel.
    bool exchanged = false;
    bool is_total = false;  // Of a combine, and of its term; see begin_total.
    bool gradient = false;
    std::vector<int> slots;
  };

  Entry& entry(const Expr& value) { return entries_[&node_of(value)]; }
  int slot_of(const Expr& value) { return entry(value).slots[index_of(value)]; }
  Buffer& buffer_of(const Expr& value) {
    return schedule_.buffers[schedule_.views[slot_of(value)].buffer];
  }
  bool used_once(const Expr& value) const { return uses_.at(&node_of(value)) == 1; }
  bool is_here(const Expr& value) const {
    return options_.team.includes(placement_.site_of(value), rank_);
  }

  Symbol place_of_rows(const Expr& value) {
    const Node& node = node_of(value);
    if (routes(node)) return {};
    if (const auto place = place_in(value.dims())) return *place;
    for (const Expr& input : node.inputs) {
      const Symbol place = place_in(input.dims()).value_or(entry(input).place);
      if (is_per_micro_batch(input) && place != Symbol{}) return place;
    }
    return {};
  }

  // What is made of a gradient is one too, until it has been combined over the team.
  bool is_gradient(const Expr& value) {
    const auto passes_it_on = [this](const Expr& input) {
      const auto* collect = node_of(input).as<op::Collective>();
      return entry(input).gradient && (collect == nullptr || collect->scope != Level::team);
    };
    const Node& node = node_of(value);
    return node.origin.in_gradient || std::ranges::any_of(node.inputs, passes_it_on);
  }

  // With one micro-batch nothing is computed twice, so values per row live from round to round.
  void emit_straight(const Exprs& round) {
    std::size_t waiting = 0;
    for (auto value = round.begin(); value != round.end(); ++value) {
      emit(*value);
      if (!options_.overlaps || !needs_exchange(*value)) continue;
      waiting += known_bytes(*value);
      if (waiting < bucket_bytes) continue;
      emit_exchange({round.begin(), value + 1});
      waiting = 0;
    }
  }

  // What is the same for all micro-batches comes first. One pass then serves all the round's
  // combines, computing anew whatever they need of the rows.
  void emit_with_loop(const Exprs& round) {
    Exprs combines;
    for (const Expr& value : round) {
      if (needs_loop(value)) {
        combines.push_back(value);
      } else if (!is_per_micro_batch(value)) {
        emit(value);
      }
    }
    if (combines.empty()) return;
    for (const Expr& combine : combines) {
      if (sums_products(combine)) begin_total(combine);
    }
    Exprs pass = loop_for(std::move(combines));
    const auto times = assign_times(pass, placement_, options_.team.stages);
    std::ranges::stable_sort(pass, {},
                             [&](const Expr& value) { return times.at(&node_of(value)); });
    end_section(false);
    for (const Expr& value : pass) {
      time_ = times.at(&node_of(value));
      emit(value);
    }
    time_ = 0;
    end_section(true);
  }

  // Whether each micro-batch's term is a matrix product, which can add itself to the total.
  bool sums_products(const Expr& combine) {
    const Expr& term = node_of(combine).inputs[0];
    return node_of(combine).as<op::Collective>()->reduce == Reduce::sum &&
           node_of(term).as<op::Matmul>() && is_per_micro_batch(term) && used_once(term) &&
           is_here(term) && is_here(combine) && entry(combine).place == Symbol{};
  }

  // The total starts as zeros before the pass, and the combine is left with nothing to fold.
  void begin_total(const Expr& combine) {
    const Expr& term = node_of(combine).inputs[0];
    const std::vector<int> total{add_buffer(type_of(combine), BufferKind::workspace)};
    entry(combine).slots = entry(term).slots = total;
    entry(combine).is_total = entry(term).is_total = true;
    const op::Fused zeros{combine.dims(), Level::worker, {{combine.dtype(), Number(0)}}, {0}};
    schedule_.steps.push_back(
        {.kind = step::Compute{zeros}, .outputs = total, .label = cat(node_of(term).origin)});
    add_step(step::Accumulate{*node_of(combine).as<op::Collective>()}, combine, false);
  }

  void add_to_total(const Expr& product) {
    op::Matmul matmul = *node_of(product).as<op::Matmul>();
    matmul.adds = true;
    add_step(step::Compute{matmul}, product, true);
  }

  bool needs_exchange(const Expr& value) {
    const auto* collect = node_of(value).as<op::Collective>();
    return collect != nullptr && collect->scope == Level::team && entry(value).result < 0 &&
           entry(value).place == Symbol{} && is_here(value);
  }

  void emit_exchange(std::span<const Expr> values) {
    Step step{.kind = step::StartCollectives()};
    for (const Expr& value : values) {
      if (!needs_exchange(value) || std::exchange(entry(value).exchanged, true)) continue;
      if (step.label.empty()) step.label = cat("the combine for ", node_of(value).origin);
      step.outputs.push_back(slot_of(value));
      std::get<step::StartCollectives>(step.kind).items.push_back(
          {*node_of(value).as<op::Collective>(),
           entry(value).gradient && known_bytes(value) >= least_compressed_bytes});
    }
    if (!step.outputs.empty()) schedule_.steps.push_back(std::move(step));
  }

  void finish_round(const Exprs& round) {
    emit_exchange(round);
    Step join{.kind = step::WaitCollectives(), .label = "a combine"};
    Exprs moves;
    for (const Expr& value : round) {
      if (options_.overlaps && needs_exchange(value)) join.outputs.push_back(slot_of(value));
      if (node_of(value).as<op::Move>() && !is_per_micro_batch(value)) moves.push_back(value);
    }
    if (!join.outputs.empty()) schedule_.steps.push_back(std::move(join));
    emit_transfer(moves);
  }

  void emit_transfer(std::span<const Expr> moves) {
    Step step{.kind = step::SendRecv(), .time = time_};
    auto& [send_to, receive_from] = std::get<step::SendRecv>(step.kind);
    for (const Expr& move : moves) {
      const Node& node = node_of(move);
      for (int to = 0; to < options_.team.size(); ++to) {
        const int from = options_.team.holder(node.as<op::Move>()->from, to);
        if (from == to || !options_.team.includes(placement_.site_of(move), to)) continue;
        if (from == rank_) step.inputs.push_back(slot_of(node.inputs[0]));
        if (from == rank_) send_to.push_back(to);
        if (to == rank_) step.outputs.push_back(slot_of(move));
        if (to == rank_) receive_from.push_back(from);
      }
    }
    if (send_to.empty() && receive_from.empty()) return;
    step.per_micro_batch = is_per_micro_batch(moves[0]);
    step.label = cat("the transfer for ", node_of(moves[0]).origin);
    schedule_.steps.push_back(std::move(step));
  }

  int add_slot(const ValueType& type, int buffer) {
    schedule_.views.push_back({type.dtype, type.dims, buffer, is_part(type.dims)});
    return static_cast<int>(schedule_.views.size()) - 1;
  }

  int add_buffer(const ValueType& type, BufferKind kind, int index = 0) {
    const int slot = add_slot(type, static_cast<int>(schedule_.buffers.size()));
    schedule_.buffers.push_back({kind, index, slot});
    return slot;
  }

  int share_input(const Node& node) {
    return add_slot(node.results[0], schedule_.views[slot_of(node.inputs[0])].buffer);
  }

  void add_step(Step::Kind kind, const Expr& value, bool for_each_micro_batch) {
    const Node& node = node_of(value);
    Step step{.kind = std::move(kind),
              .outputs = entry(value).slots,
              .label = cat(node.origin),
              .time = time_,
              .per_micro_batch = for_each_micro_batch};
    if (const Symbol place = entry(value).place; place != Symbol{})
      step.expert = {route_of(place), index_of(place)};
    for (const Expr& input : node.inputs) step.inputs.push_back(slot_of(input));
    std::erase(step.inputs, elsewhere);
    std::erase(step.outputs, elsewhere);
    schedule_.steps.push_back(std::move(step));
  }

  // Whether nothing else reads the memory that holds `value`.
  bool is_private(Expr value) {
    for (; used_once(value); value = node_of(value).inputs[0]) {
      if (!only_renames(node_of(value)))
        return !ends_round(value) && buffer_of(value).kind == BufferKind::workspace;
    }
    return false;
  }

  void emit(const Expr& value) {
    const Node& node = node_of(value);
    const ValueType& type = node.results[0];
    Entry& self = entry(value);
    if (const auto* move = node.as<op::Move>()) return emit_move(value, move->from);
    if (!is_here(value)) {
      self.slots.assign(node.results.size(), elsewhere);
    } else if (self.is_total) {
      if (node.as<op::Matmul>()) add_to_total(value);
    } else if (node.as<op::Variable>() && !is_per_micro_batch(value)) {
      self.slots = {add_buffer(type, BufferKind::variable, self.source)};
    } else if (is_source(node)) {
      self.slots = {add_buffer(type, BufferKind::loaded, self.source)};
      add_step(step::Load(), value, is_per_micro_batch(value));
    } else if (const auto* constant = node.as<op::Constant>()) {
      self.slots = {
          add_buffer(type, BufferKind::constant, static_cast<int>(schedule_.constants.size()))};
      schedule_.constants.push_back(constant->value);
    } else if (only_renames(node)) {
      self.slots = {share_input(node)};
    } else if (const auto* collect = node.as<op::Collective>()) {
      emit_collect(value, *collect);
    } else {
      self.slots.clear();
      for (const ValueType& result : node.results)
        self.slots.push_back(
            is_elsewhere(node, result) ? elsewhere : add_buffer(result, BufferKind::workspace));
      add_step(kind_of(node), value, is_per_micro_batch(value));
      if (node.as<op::UserKernel>()) run_only_once(self);
    }
  }

  // A kernel may keep state, so a later pass takes the outputs that the first one got.
  void run_only_once(Entry& kernel) {
    const int at = static_cast<int>(schedule_.steps.size()) - 1;
    if (kernel.first_step < 0) {
      kernel.first_step = at;
    } else {
      for (const int index : {kernel.first_step, at})
        std::get<step::UserKernel>(schedule_.steps[index].kind).first_run = kernel.first_step;
    }
  }

  // Whether this is the result of a routing op for a place that another rank owns.
  bool is_elsewhere(const Node& node, const ValueType& result) const {
    const auto place = routes(node) ? place_in(result.dims) : std::nullopt;
    return place &&
           !options_.team.includes({-1, index_of(*place), route_in(node.op).places}, rank_);
  }

  void emit_move(const Expr& value, Placement from) {
    const Node& node = node_of(value);
    entry(value).slots = {!is_here(value) ? elsewhere
                          : options_.team.includes(from, rank_)
                              ? share_input(node)
                              : add_buffer(node.results[0], BufferKind::workspace)};
    if (is_per_micro_batch(value)) emit_transfer({&value, 1});
  }

  void emit_collect(const Expr& value, const op::Collective& collect) {
    const Node& node = node_of(value);
    Entry& self = entry(value);
    if (self.result >= 0) {
      self.slots = {add_buffer(node.results[0], BufferKind::result, self.result)};
    } else if (reduces(collect.reduce) && !options_.several_slices && is_private(node.inputs[0])) {
      self.slots = {share_input(node)};  // The only micro-batch is the total.
    } else {
      self.slots = {add_buffer(node.results[0], BufferKind::workspace)};
    }
    add_step(
        reduces(collect.reduce) ? Step::Kind(step::Accumulate{collect}) : step::Gather{collect},
        value, collect.per == Level::micro_batch);
  }

  void deliver(std::size_t root) {
    const Expr& value = placement_.graph[root];
    const bool is_result = root < results_;
    const int index = static_cast<int>(is_result ? root : root - results_);
    if (is_result && entry(value).result == index) return;
    if (!placement_.roots.empty() && !options_.team.includes(placement_.roots[root], rank_)) return;
    if (Buffer& buffer = buffer_of(value); !is_result && buffer.kind == BufferKind::workspace) {
      buffer.kind = BufferKind::update;  // Computed in place.
      buffer.index = index;
      return;
    }
    const int slot =
        add_buffer(type_of(value), is_result ? BufferKind::result : BufferKind::update, index);
    schedule_.steps.push_back(
        {step::Store(), {slot_of(value)}, {slot}, cat(node_of(value).origin)});
  }

  void end_section(bool is_loop) {
    const int begin = schedule_.sections.empty() ? 0 : schedule_.sections.back().end;
    const auto end = static_cast<int>(schedule_.steps.size());
    if (begin < end) schedule_.sections.push_back({begin, end, is_loop});
  }

  const PlacedGraph& placement_;
  std::size_t results_;
  ScheduleOptions options_;
  int rank_;
  Exprs order_;
  std::unordered_map<const Node*, int> uses_;
  std::unordered_map<const Node*, Entry> entries_;
  int time_ = 0;
  Schedule schedule_;
};

}  // namespace

Schedule make_schedule(const PlacedGraph& placement, std::size_t results, const Exprs& sources,
                       ScheduleOptions options, int rank) {
  return Scheduler(placement, results, sources, options, rank).run();
}

}  // namespace tutti::detail
