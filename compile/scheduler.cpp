// A stage is what can run between two rounds of collectives. Each combine is put off for as long as
// its users allow, so that few rounds carry them all, and few passes recompute the same rows.
#include "compile/scheduler.hpp"

#include <algorithm>
#include <unordered_set>

#include "compile/lifetimes.hpp"

namespace tutti::detail {
namespace {

using Kind = Step::Kind;

constexpr int most_passes = 4;
constexpr std::size_t bucket_bytes = std::size_t{4} << 20;

bool only_renames(const Node& node) { return node.as<op::Reshape>() || node.as<op::Identity>(); }

// Named extents are not known yet, and count as 1.
std::size_t known_bytes(const Expr& value) {
  std::size_t bytes = size_of(value.dtype());
  for (const Dim dim : value.dims()) bytes *= static_cast<std::size_t>(factor_of(dim));
  return bytes;
}

class Scheduler {
 public:
  Scheduler(const Graph& graph, std::size_t results, const Exprs& sources, ScheduleOptions options)
      : graph_(graph),
        results_(results),
        options_(options),
        order_(in_order(graph)),
        uses_(count_uses(graph, order_)) {
    for (int i = 0; i < std::ssize(sources); ++i) entry(sources[i]).source = i;
    for (int i = 0; i < static_cast<int>(results); ++i) {
      const auto* collect = node_of(graph[i]).as<op::Collect>();
      if (collect != nullptr && !folds(collect->reduce) && collect->scope == Level::team &&
          used_once(graph[i])) {
        entry(graph[i]).result = i;
      }
    }
  }

  Schedule run() {
    const std::vector<Exprs> stages = assign_stages();
    for (const Exprs& stage : stages) {
      options_.several_slices ? emit_with_pass(stage) : emit_straight(stage);
      finish_stage(stage);
    }
    for (std::size_t i = 0; i < graph_.size(); ++i) deliver(i);
    end_section(false);
    find_lifetimes(schedule_, options_.overlaps);
    return std::move(schedule_);
  }

 private:
  struct Entry {
    int stage = 0;  // In which it runs. A combine's result is there from the next stage on.
    int deadline = 0;
    int source = -1;
    int result = -1;  // Of a gather that each rank writes straight into that result.
    bool exchanged = false;
    std::vector<int> slots;
  };

  Entry& entry(const Expr& value) { return entries_[&node_of(value)]; }
  int slot_of(const Expr& value) { return entry(value).slots[index_of(value)]; }
  Buffer& buffer_of(const Expr& value) {
    return schedule_.buffers[schedule_.slots[slot_of(value)].buffer];
  }
  bool used_once(const Expr& value) const { return uses_.at(&node_of(value)) == 1; }
  static bool is_collect(const Expr& value) { return node_of(value).as<op::Collect>() != nullptr; }
  static bool per_piece(const Expr& value) { return node_of(value).level == Level::piece; }

  int earliest_stage(const Expr& value) {
    int stage = 0;
    for (const Expr& input : node_of(value).inputs)
      stage = std::max(stage, entry(input).stage + is_collect(input));
    return stage;
  }

  std::vector<Exprs> assign_stages() {
    int last = 0;
    for (const Expr& value : order_)
      last = std::max(last, (entry(value).stage = earliest_stage(value)) + is_collect(value));
    for (const Expr& value : order_) entry(value).deadline = last - is_collect(value);
    for (auto value = order_.rbegin(); value != order_.rend(); ++value) {
      for (const Expr& input : node_of(*value).inputs) {
        entry(input).deadline =
            std::min(entry(input).deadline, entry(*value).deadline - is_collect(input));
      }
    }
    std::vector<Exprs> stages(last + 1);
    for (const Expr& value : order_) {
      entry(value).stage = is_collect(value) ? entry(value).deadline : earliest_stage(value);
      stages[entry(value).stage].push_back(value);
    }
    return stages;
  }

  // With one piece nothing is computed twice, so values per row live from stage to stage.
  void emit_straight(const Exprs& stage) {
    std::size_t waiting = 0;
    for (auto value = stage.begin(); value != stage.end(); ++value) {
      emit(*value);
      if (!options_.overlaps || !needs_exchange(*value)) continue;
      waiting += known_bytes(*value);
      if (waiting < bucket_bytes) continue;
      emit_exchange({stage.begin(), value + 1});
      waiting = 0;
    }
  }

  // What is the same for all pieces comes first. One pass then serves all the stage's combines,
  // computing anew whatever they need of the rows.
  void emit_with_pass(const Exprs& stage) {
    Exprs pass;
    for (const Expr& value : stage) {
      const auto* collect = node_of(value).as<op::Collect>();
      if (collect != nullptr && collect->per == Level::piece) {
        pass.push_back(value);
      } else if (!per_piece(value)) {
        emit(value);
      }
    }
    if (pass.empty()) return;
    if (++passes_ > most_passes) {
      fail(node_of(pass[0]).origin,
           ": with several slices, each combine that feeds work on the rows costs another ",
           "pass over them, and this would be pass ", passes_, " where the limit is ", most_passes,
           "; use one slice, or let each piece keep its own statistics, as nn::Sync::average does");
    }
    std::unordered_set<const Node*> seen;
    for (std::size_t next = 0; next < pass.size(); ++next) {
      for (const Expr& input : node_of(pass[next]).inputs) {
        if (per_piece(input) && seen.insert(&node_of(input)).second)
          pass.push_back(results_of(input)[0]);
      }
    }
    std::ranges::sort(pass, {}, [](const Expr& value) { return node_of(value).serial; });
    end_section(false);
    for (const Expr& value : pass) emit(value);
    end_section(true);
  }

  bool needs_exchange(const Expr& value) {
    const auto* collect = node_of(value).as<op::Collect>();
    return collect != nullptr && collect->scope == Level::team && entry(value).result < 0;
  }

  void emit_exchange(std::span<const Expr> values) {
    Step step{.kind = Kind::exchange};
    for (const Expr& value : values) {
      if (!needs_exchange(value) || std::exchange(entry(value).exchanged, true)) continue;
      if (step.label.empty()) step.label = cat("the combine for ", node_of(value).origin);
      step.outputs.push_back(slot_of(value));
      step.collects.push_back(*node_of(value).as<op::Collect>());
    }
    if (!step.outputs.empty()) schedule_.steps.push_back(std::move(step));
  }

  void finish_stage(const Exprs& stage) {
    emit_exchange(stage);
    if (!options_.overlaps) return;
    Step join{.kind = Kind::join, .label = "a combine"};
    for (const Expr& value : stage) {
      if (needs_exchange(value)) join.outputs.push_back(slot_of(value));
    }
    if (!join.outputs.empty()) schedule_.steps.push_back(std::move(join));
  }

  int add_slot(const ValueType& type, int buffer) {
    schedule_.slots.push_back({type.dtype, type.dims, buffer});
    return static_cast<int>(schedule_.slots.size()) - 1;
  }

  int add_buffer(const ValueType& type, Home home, int index = 0) {
    const int slot = add_slot(type, static_cast<int>(schedule_.buffers.size()));
    schedule_.buffers.push_back({home, index, slot});
    return slot;
  }

  void add_step(Kind kind, const Expr& value, bool for_each_piece) {
    const Node& node = node_of(value);
    Step step{kind, for_each_piece,  is_source(node) ? Op() : node.op, {}, entry(value).slots,
              {},   cat(node.origin)};
    for (const Expr& input : node.inputs) step.inputs.push_back(slot_of(input));
    schedule_.steps.push_back(std::move(step));
  }

  // Whether nothing else reads the memory that holds `value`.
  bool is_private(Expr value) {
    for (; used_once(value); value = node_of(value).inputs[0]) {
      if (!only_renames(node_of(value)))
        return !is_collect(value) && buffer_of(value).home == Home::workspace;
    }
    return false;
  }

  void emit(const Expr& value) {
    const Node& node = node_of(value);
    const ValueType& type = node.results[0];
    Entry& self = entry(value);
    const auto share_input = [&] {
      return add_slot(type, schedule_.slots[slot_of(node.inputs[0])].buffer);
    };
    if (node.as<op::Variable>() && !per_piece(value)) {
      self.slots = {add_buffer(type, Home::variable, self.source)};
    } else if (is_source(node)) {
      self.slots = {add_buffer(type, Home::loaded, self.source)};
      add_step(Kind::load, value, per_piece(value));
    } else if (const auto* constant = node.as<op::Constant>()) {
      self.slots = {add_buffer(type, Home::constant, static_cast<int>(schedule_.constants.size()))};
      schedule_.constants.push_back(constant->value);
    } else if (only_renames(node)) {
      self.slots = {share_input()};
    } else if (const auto* collect = node.as<op::Collect>()) {
      if (self.result >= 0) {
        self.slots = {add_buffer(type, Home::result, self.result)};
      } else if (folds(collect->reduce) && !options_.several_slices && is_private(node.inputs[0])) {
        self.slots = {share_input()};  // The only piece is the total.
      } else {
        self.slots = {add_buffer(type, Home::workspace)};
      }
      schedule_.runs_without_rows = schedule_.runs_without_rows || collect->reduce == Reduce::none;
      add_step(folds(collect->reduce) ? Kind::fold : Kind::place, value,
               collect->per == Level::piece);
    } else {
      self.slots.clear();
      for (const ValueType& result : node.results)
        self.slots.push_back(add_buffer(result, Home::workspace));
      add_step(node.as<op::UserKernel>() ? Kind::kernel : Kind::compute, value, per_piece(value));
    }
  }

  void deliver(std::size_t root) {
    const Expr& value = graph_[root];
    const bool is_result = root < results_;
    const int index = static_cast<int>(is_result ? root : root - results_);
    if (is_result && entry(value).result == index) return;
    if (Buffer& buffer = buffer_of(value); !is_result && buffer.home == Home::workspace) {
      buffer.home = Home::update;  // Computed in place.
      buffer.index = index;
      return;
    }
    const int slot = add_buffer(type_of(value), is_result ? Home::result : Home::update, index);
    schedule_.steps.push_back(
        {Kind::store, false, {}, {slot_of(value)}, {slot}, {}, cat(node_of(value).origin)});
  }

  void end_section(bool is_pass) {
    const int begin = schedule_.sections.empty() ? 0 : schedule_.sections.back().end;
    const auto end = static_cast<int>(schedule_.steps.size());
    if (begin < end) schedule_.sections.push_back({begin, end, is_pass});
  }

  const Graph& graph_;
  std::size_t results_;
  ScheduleOptions options_;
  Exprs order_;
  std::unordered_map<const Node*, int> uses_;
  std::unordered_map<const Node*, Entry> entries_;
  int passes_ = 0;
  Schedule schedule_;
};

}  // namespace

Schedule make_schedule(const Graph& graph, std::size_t results, const Exprs& sources,
                       ScheduleOptions options) {
  return Scheduler(graph, results, sources, options).run();
}

}  // namespace tutti::detail
