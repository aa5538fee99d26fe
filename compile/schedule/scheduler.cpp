#include "compile/schedule/scheduler.hpp"

#include <algorithm>

#include "compile/graph/scan_body.hpp"
#include "compile/passes/passes.hpp"
#include "compile/registry.hpp"
#include "compile/schedule/in_place.hpp"
#include "compile/schedule/lifetimes.hpp"
#include "compile/schedule/multi_tensor.hpp"
#include "compile/schedule/rounds.hpp"
#include "core/fast_paths.hpp"

namespace tutti::detail {
namespace {

// On a GPU each bucket ends a CUDA graph, and NCCL needs large messages to reach its speed.
constexpr std::size_t cpu_bucket_bytes = 4 << 20, gpu_bucket_bytes = 16 << 20;
// A smaller gradient may really be a norm or a count, so it is never compressed.
constexpr std::size_t least_compressed_bytes = 1024;

// Symbols have no values yet, and count as 1.
std::size_t known_bytes(const Node& node) {
  std::size_t bytes = size_of(node.results[0].dtype);
  for (const Dim dim : node.results[0].dims) bytes *= static_cast<std::size_t>(factor_of(dim));
  return bytes;
}

bool is_per_micro_batch(const Node& node) { return node.level == Level::micro_batch; }

bool is_team_collective(const Node& node) {
  return node.as<op::Collective>() && node.as<op::Collective>()->scope == Level::team;
}

// The index of the result that the op can add to what its output holds, or -1.
int accumulating_result(const Node& node) {
  using Loss = op::LinearCrossEntropy;
  const auto* loss = node.as<Loss>();
  if (loss != nullptr && loss->gradients[Loss::weights]) return loss->result_for(Loss::weights);
  return node.as<op::Matmul>() ? 0 : -1;
}

Op accumulating(Op op) {
  std::visit(
      [](auto& which) {
        if constexpr (requires { which.accumulate; }) which.accumulate = true;
      },
      op);
  return op;
}

step::Scan scan_step(const op::Scan& scan) {
  const ScanBody& body = *scan.body;
  const Graph graph(map_to_vector(body.results, [](const Expr& result) {
    return GraphOutput{.value = result, .variable = result};
  }));
  return {{make_schedule(graph, body.parameters, {}, 0)}, body.carries, body.sequences,
          static_cast<int>(body.results.size()),          scan.length,  scan.reverse};
}

Step::Kind step_kind(const Node& node) {
  if (const auto* scan = node.as<op::Scan>()) return scan_step(*scan);
  if (const auto* kernel = node.as<op::UserKernel>()) {
    const KernelInfo& info = kernel_info(kernel->id);
    return step::UserKernel{info.body_id, info.name, kernel->payload ? *kernel->payload : ""};
  }
  if (!is_all_to_all(node)) return step::Compute{node.op};
  using enum step::AllToAll::Phase;
  const auto phase = node.as<op::Route>() ? route : node.as<op::Dispatch>() ? dispatch : retrieve;
  return step::AllToAll{phase, route_in(node.op).route, route_in(node.op).experts};
}

// The collectives, and all the work on rows that they need, in order.
Nodes loop_body(const Graph& graph, Nodes body) {
  std::vector<bool> seen(graph.size());
  for (std::size_t next = 0; next < body.size(); ++next) {
    for (const NodeId input : graph.inputs(body[next])) {
      if (!is_per_micro_batch(graph[input]) || seen[input]) continue;
      seen[input] = true;
      body.push_back(input);
    }
  }
  std::ranges::sort(body);
  return body;
}

class Scheduler {
 public:
  Scheduler(const Graph& graph, const Exprs& sources, ScheduleOptions options, int rank)
      : graph_(graph), options_(options), rank_(rank), entries_(graph.size()) {
    for (int i = 0; i < std::ssize(sources); ++i) {
      if (const auto id = graph.find(sources[i])) entries_[*id].source = i;
    }
    for (int i = 0; const GraphOutput& output : graph.outputs()) {
      if (gathers_into_result(graph, output)) entries_[graph.id(output.value)].result = i;
      ++i;
    }
    for (NodeId id = 0; id < graph.size(); ++id) {
      entries_[id].expert = find_expert(id);
      entries_[id].carries_gradient =
          graph.attributes(id).is_gradient || std::ranges::any_of(graph.inputs(id), [&](NodeId in) {
            return entries_[in].carries_gradient && !is_team_collective(graph[in]);
          });
    }
  }

  Schedule run() {
    const std::vector<bool> in_place =
        options_.in_place ? find_in_place(graph_) : std::vector<bool>(graph_.size());
    const bool is_data_parallel = options_.team.size() == 1;
    MultiTensorOps together;
    if (options_.for_gpus && is_data_parallel && is_enabled(FastPath::multi_tensor))
      together = find_multi_tensor_ops(graph_);
    std::erase_if(together.last, [&](NodeId id) { return in_place[id]; });
    if (options_.overlaps && is_data_parallel && !options_.several_slices &&
        is_enabled(FastPath::overlap))
      mark_background();
    for (const NodeId id : together.last) entries_[id].is_moved = true;
    for (const Nodes& wave : together.first) {
      for (const NodeId id : wave) emit_early(graph_.inputs(id));
      emit_joined(wave);
    }
    for (Nodes& round : assign_rounds(graph_)) {
      std::erase_if(round, [&](NodeId id) { return in_place[id] || entries_[id].is_moved; });
      options_.several_slices ? emit_with_loop(round) : emit_straight(round);
      finish_round(round);
    }
    emit_joined(together.last);
    for (const bool commits : {false, true}) {
      for (NodeId id = 0; commits && id < graph_.size(); ++id) {
        if (in_place[id]) emit(id);
      }
      int results = 0;
      int updates = 0;
      for (const GraphOutput& output : graph_.outputs()) {
        const int index = output.is_result() ? results++ : updates++;
        if (in_place[graph_.id(output.value)] == commits) emit_output(output, index);
      }
      end_section(false, commits);
    }
    mark_gradients();
    schedule_.shards_updates = options_.shards_updates;
    find_lifetimes(schedule_, options_.overlaps);
    return std::move(schedule_);
  }

 private:
  static constexpr int elsewhere = -1;  // Stands for the view of a value that this rank lacks.

  // What the scheduler knows of one node.
  struct Entry {
    int source = -1;       // For an input or a variable, its index among the sources.
    int result = -1;       // For a gather that the ranks write straight into a result, its index.
    Expert expert{};       // See Step::expert.
    int first_step = -1;   // For a user's kernel, the step that runs it.
    bool started = false;  // For a collective, whether a step has started it.
    bool in_background = false;  // See step::StartCollectives.
    bool is_moved = false;       // It is emitted outside the rounds.
    int total = -1;  // See begin_total: the view that it adds into, in the current loop.
    bool carries_gradient =
        false;               // It is in a backward pass, or follows one without an all-reduce.
    std::vector<int> views;  // By result.
  };

  int view_of(const Expr& value) const { return entries_[graph_.id(value)].views[index_of(value)]; }
  Buffer& buffer_of(int view) { return schedule_.buffers[schedule_.views[view].buffer]; }
  bool is_here(Placement placement) const { return options_.team.includes(placement, rank_); }
  bool is_here(NodeId id) const { return is_here(graph_.attributes(id).placement); }

  // The expert whose rows a node works on: its result has them, or it reduces over them.
  Expert find_expert(NodeId id) const {
    const Node& node = graph_[id];
    if (is_all_to_all(node)) return {};
    if (node.results[0].expert) return node.results[0].expert;
    for (const Expr& input : node.inputs) {
      const Expert expert =
          is_at_expert(input) ? type_of(input).expert : entries_[graph_.id(input)].expert;
      if (expert && is_per_micro_batch(node_of(input))) return expert;
    }
    return {};
  }

  // Emits the sources and aliases that an op of the first waves reads.
  void emit_early(std::span<const NodeId> nodes) {
    for (const NodeId id : nodes) {
      if (std::exchange(entries_[id].is_moved, true)) continue;
      emit_early(graph_.inputs(id));
      emit(id);
    }
  }

  void emit_joined(const Nodes& nodes) {
    for (const NodeId id : nodes) {
      entries_[id].is_moved = true;
      emit(id);
      schedule_.steps.back().joins = id != nodes[0];
    }
  }

  // Finds the sums over the rows that no work on rows waits for.
  void mark_background() {
    std::vector<bool> feeds_rows(graph_.size());
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      const Node& node = graph_[id];
      feeds_rows[id] =
          is_per_micro_batch(node) ||
          std::ranges::any_of(graph_.users(id), [&](NodeId user) { return feeds_rows[user]; });
      entries_[id].in_background = !feeds_rows[id] && communicates(id) && needs_loop(node) &&
                                   reduces(node.as<op::Collective>()->reduce) &&
                                   !ends_round(node_of(node.inputs[0])) &&
                                   is_per_micro_batch(node_of(node.inputs[0]));
    }
  }

  // With one micro-batch nothing is computed twice: values with rows live from round to round. A
  // sum in the background does not wait for its round, but goes into a bucket once its term is
  // made.
  void emit_straight(const Nodes& round) {
    for (const NodeId id : round) {
      if (entries_[id].in_background) continue;
      emit(id);
      for (const NodeId user : graph_.users(id)) {
        if (entries_[user].in_background) add_to_bucket(user);
      }
    }
  }

  void add_to_bucket(NodeId id) {
    emit(id);
    bucket_.push_back(id);
    bucket_bytes_ += known_bytes(graph_[id]);
    if (bucket_bytes_ >= (options_.for_gpus ? gpu_bucket_bytes : cpu_bucket_bytes)) start_bucket();
  }

  void start_bucket() {
    start_collectives(std::exchange(bucket_, {}), true);
    bucket_bytes_ = 0;
  }

  // What is the same for all micro-batches comes first. One loop then serves all the round's
  // collectives, and computes again whatever they need of the rows.
  void emit_with_loop(const Nodes& round) {
    Nodes collectives;
    for (const NodeId id : round) {
      if (needs_loop(graph_[id])) {
        collectives.push_back(id);
      } else if (!is_per_micro_batch(graph_[id])) {
        emit(id);
      }
    }
    if (collectives.empty()) return;
    for (const NodeId id : collectives) begin_total(id);
    Nodes body = loop_body(graph_, std::move(collectives));
    const std::vector<int> times = assign_times(graph_, body, options_.team.stages);
    std::ranges::stable_sort(body, {}, [&](NodeId id) { return times[id]; });
    end_section(false);
    for (const NodeId id : body) {
      time_ = times[id];
      emit(id);
    }
    time_ = 0;
    end_section(true);
  }

  // If each micro-batch's term of a sum is a matmul, the matmul adds straight into the total. That
  // starts as zeros before the loop, and the collective is left with nothing to accumulate.
  void begin_total(NodeId id) {
    const op::Collective& collective = *graph_[id].as<op::Collective>();
    const NodeId term = graph_.inputs(id)[0];
    if (collective.reduce != Reduce::sum ||
        index_of(graph_[id].inputs[0]) != accumulating_result(graph_[term]) ||
        !is_per_micro_batch(graph_[term]) || graph_.uses_of(graph_[id].inputs[0]) != 1 ||
        !is_here(term) || !is_here(id) || entries_[id].expert)
      return;
    const ValueType& type = graph_[id].results[0];
    const std::vector<int> total{add_buffer(type, BufferKind::workspace)};
    entries_[id].views = total;
    entries_[term].views.assign(graph_[term].results.size(), total[0]);  // Until it is emitted.
    entries_[id].total = entries_[term].total = total[0];
    const op::Fused zeros{type.dims, Level::worker, {{type.dtype, Number(0)}}, {{0, type.dims}}};
    schedule_.steps.push_back(
        {.kind = step::Compute{zeros}, .outputs = total, .label = cat(graph_[term].origin)});
    add_step(step::Accumulate{collective}, id, false);
  }

  // Whether the node is a collective for which this rank must talk to others. An expert has all its
  // terms already, and a gather into a result is written in place.
  bool communicates(NodeId id) const {
    return is_team_collective(graph_[id]) && entries_[id].result < 0 && !entries_[id].expert &&
           is_here(id);
  }

  void start_collectives(const Nodes& nodes, bool in_background = false) {
    Step step{.kind = step::StartCollectives{{}, in_background}};
    for (const NodeId id : nodes) {
      Entry& entry = entries_[id];
      if (!communicates(id) || std::exchange(entry.started, true)) continue;
      if (step.label.empty()) step.label = cat("the combine for ", graph_[id].origin);
      step.outputs.push_back(entry.views[0]);
      std::get<step::StartCollectives>(step.kind).items.push_back(
          {*graph_[id].as<op::Collective>(),
           entry.carries_gradient && known_bytes(graph_[id]) >= least_compressed_bytes});
    }
    if (!step.outputs.empty()) schedule_.steps.push_back(std::move(step));
  }

  void finish_round(const Nodes& round) {
    const bool for_background =
        std::ranges::any_of(round, [&](NodeId id) { return entries_[id].in_background; });
    if (for_background) start_bucket();
    start_collectives(round);
    Step wait{.kind = step::WaitCollectives{for_background}, .label = "a combine"};
    Nodes transfers;
    for (const NodeId id : round) {
      if (options_.overlaps && communicates(id)) wait.outputs.push_back(entries_[id].views[0]);
      if (graph_[id].as<op::Transfer>() && ends_round(graph_[id])) transfers.push_back(id);
    }
    if (!wait.outputs.empty()) schedule_.steps.push_back(std::move(wait));
    send_and_receive(transfers);
  }

  void send_and_receive(const Nodes& transfers) {
    Step step{.kind = step::SendRecv(), .time = time_};
    auto& [send_to, receive_from] = std::get<step::SendRecv>(step.kind);
    for (const NodeId id : transfers) {
      for (int to = 0; to < options_.team.size(); ++to) {
        const int from = options_.team.owner(graph_[id].as<op::Transfer>()->from, to);
        if (from == to || !options_.team.includes(graph_.attributes(id).placement, to)) continue;
        if (from == rank_) step.inputs.push_back(view_of(graph_[id].inputs[0]));
        if (from == rank_) send_to.push_back(to);
        if (to == rank_) step.outputs.push_back(entries_[id].views[0]);
        if (to == rank_) receive_from.push_back(from);
      }
    }
    if (send_to.empty() && receive_from.empty()) return;
    step.per_micro_batch = is_per_micro_batch(graph_[transfers[0]]);
    step.label = cat("the transfer for ", graph_[transfers[0]].origin);
    schedule_.steps.push_back(std::move(step));
  }

  // These three return a new view.
  int add_view(const ValueType& type, int buffer) {
    schedule_.views.push_back({type.dtype, type.dims, buffer, type.sharded});
    return static_cast<int>(schedule_.views.size()) - 1;
  }
  int add_buffer(const ValueType& type, BufferKind kind, int index = 0) {
    const int view = add_view(type, static_cast<int>(schedule_.buffers.size()));
    schedule_.buffers.push_back({kind, index, view});
    return view;
  }
  int alias_input(const Node& node) {
    return add_view(node.results[0], schedule_.views[view_of(node.inputs[0])].buffer);
  }

  void add_step(Step::Kind kind, NodeId id, bool per_micro_batch) {
    Step step{.kind = std::move(kind),
              .outputs = entries_[id].views,
              .label = cat(graph_[id].origin),
              .branch = graph_[id].origin.branch,
              .time = time_,
              .per_micro_batch = per_micro_batch,
              .expert = entries_[id].expert};
    for (const Expr& input : graph_[id].inputs) step.inputs.push_back(view_of(input));
    std::erase(step.inputs, elsewhere);
    std::erase(step.outputs, elsewhere);
    schedule_.steps.push_back(std::move(step));
  }

  void emit(NodeId id) {
    const Node& node = graph_[id];
    const ValueType& type = node.results[0];
    Entry& entry = entries_[id];
    if (!is_here(id)) {
      entry.views.assign(node.results.size(), elsewhere);
    } else if (const auto* transfer = node.as<op::Transfer>()) {
      entry.views = {is_here(transfer->from) ? alias_input(node)
                                             : add_buffer(type, BufferKind::workspace)};
    } else if (node.as<op::Collective>() && entry.total >= 0) {
      return;
    } else if (node.as<op::Variable>() && !is_per_micro_batch(node)) {
      entry.views = {add_buffer(type, BufferKind::variable, entry.source)};
    } else if (is_source(node)) {
      entry.views = {add_buffer(type, BufferKind::loaded, entry.source)};
      add_step(step::Load(), id, is_per_micro_batch(node));
    } else if (const auto* constant = node.as<op::Constant>()) {
      const auto index = static_cast<int>(schedule_.constants.size());
      entry.views = {add_buffer(type, BufferKind::constant, index)};
      schedule_.constants.push_back(constant->value);
    } else if (is_alias(node)) {
      entry.views = {alias_input(node)};
    } else if (const auto* collective = node.as<op::Collective>()) {
      emit_collective(id, *collective);
    } else {
      emit_work(id);
    }
    // Rows go on to the next stage at once. Other transfers wait for the end of the round.
    if (node.as<op::Transfer>() && !ends_round(node)) send_and_receive({id});
  }

  void emit_work(NodeId id) {
    const Node& node = graph_[id];
    Entry& entry = entries_[id];
    entry.views.clear();
    const int total = std::exchange(entry.total, -1);
    for (const ValueType& result : node.results) {
      if (total >= 0 && std::ssize(entry.views) == accumulating_result(node)) {
        entry.views.push_back(total);
        continue;
      }
      if (node.as<op::ScatterAdd>() && node.inputs.size() == 3) {
        entry.views.push_back(view_of(node.inputs[2]));
        continue;
      }
      const bool owned = !is_all_to_all(node) || !result.expert ||
                         is_here({-1, result.expert.index, route_in(node.op).experts});
      entry.views.push_back(owned ? add_buffer(result, BufferKind::workspace) : elsewhere);
    }
    add_step(total >= 0 ? step::Compute{accumulating(node.op)} : step_kind(node), id,
             is_per_micro_batch(node));
    if (node.as<op::Scan>()) add_scratch(node, schedule_.steps.back());
    if (const auto* loss = node.as<op::LinearCrossEntropy>())
      add_scratch(*loss, node.inputs, schedule_.steps.back());
    if (!node.as<op::UserKernel>()) return;
    // A kernel may keep state, so a later loop takes the outputs that the first one got.
    const int at = static_cast<int>(schedule_.steps.size()) - 1;
    if (entry.first_step < 0) return void(entry.first_step = at);
    for (const int index : {entry.first_step, at})
      std::get<step::UserKernel>(schedule_.steps[index].kind).first_run = entry.first_step;
  }

  // See step::Scan.
  void add_scratch(const Node& node, Step& step) {
    const step::Scan& scan = *step.as<step::Scan>();
    for (const ValueType& carry : std::span(node.results).first(scan.carries))
      step.outputs.push_back(add_buffer(carry, BufferKind::workspace));
    for (const Buffer& buffer : scan.body[0].buffers) {
      const BufferView& view = scan.body[0].views[buffer.view];
      if (buffer.kind == BufferKind::workspace)
        step.outputs.push_back(add_buffer({view.dtype, view.dims}, BufferKind::workspace));
    }
  }

  // See linear_cross_entropy.cpp.
  void add_scratch(const op::LinearCrossEntropy& loss, const Exprs& inputs, Step& step) {
    const Dim count = inputs[0].dims()[0];
    const Dim classes = inputs[3].dims()[0];
    step.outputs.push_back(
        add_buffer({inputs[0].dtype(), {count, classes}}, BufferKind::workspace));
    schedule_.views.back().block = loss.block;
    for (const Dim length :
         {count, count, loss.gradients[op::LinearCrossEntropy::bias] ? classes : 0})
      step.outputs.push_back(add_buffer({DType::f32, {length}}, BufferKind::workspace));
  }

  // Whether the memory that holds the value has just one reader, which may so overwrite it.
  bool has_one_reader(const Expr& value) {
    const NodeId id = graph_.id(value);
    if (graph_.uses_of(value) != 1) return false;
    if (is_alias(graph_[id])) return has_one_reader(graph_[id].inputs[0]);
    const int view = view_of(value);
    return !ends_round(graph_[id]) && view != elsewhere &&
           buffer_of(view).kind == BufferKind::workspace;
  }

  // Emits this rank's own part of a collective. The communication comes at the end of the round.
  void emit_collective(NodeId id, const op::Collective& collective) {
    const Node& node = graph_[id];
    Entry& entry = entries_[id];
    const bool accumulates = reduces(collective.reduce);
    if (entry.result >= 0) {
      entry.views = {add_buffer(node.results[0], BufferKind::result, entry.result)};
    } else if (accumulates && !options_.several_slices && has_one_reader(node.inputs[0])) {
      entry.views = {alias_input(node)};  // The only micro-batch's term is this rank's total.
    } else {
      entry.views = {add_buffer(node.results[0], BufferKind::workspace)};
    }
    add_step(accumulates ? Step::Kind(step::Accumulate{collective}) : step::Gather{collective}, id,
             collective.per == Level::micro_batch);
  }

  // `index` counts among the results, or among the updates.
  void emit_output(const GraphOutput& output, int index) {
    if (gathers_into_result(graph_, output) || !is_here(output.placement)) return;
    const Node& node = node_of(output.value);
    if (node.as<op::ReplaceRows>() && !same_value(node.inputs[0], output.variable))
      emit_output({.value = node.inputs[0], .variable = output.variable}, index);
    const int view = view_of(output.value);
    if (Buffer& buffer = buffer_of(view);
        !output.is_result() && buffer.kind == BufferKind::workspace) {
      buffer.kind = BufferKind::update;  // So it is computed where it belongs, and needs no copy.
      buffer.index = index;
      return;
    }
    const BufferKind kind = output.is_result() ? BufferKind::result : BufferKind::update;
    const int stored = add_buffer(type_of(output.value), kind, index);
    schedule_.steps.push_back({step::Store(), {view}, {stored}, cat(node_of(output.value).origin)});
  }

  // What is made from a variable's gradient, say by clipping it, counts as one too.
  void mark_gradients() {
    std::vector<bool> follows(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      follows[id] = graph_.attributes(id).is_gradient ||
                    std::ranges::any_of(graph_.inputs(id), [&](NodeId in) { return follows[in]; });
      for (const int view : entries_[id].views) {
        if (view != elsewhere && follows[id] &&
            product(schedule_.views[buffer_of(view).view].dims).fixed())
          buffer_of(view).is_gradient = true;
      }
    }
  }

  void end_section(bool is_loop, bool commits = false) {
    const int begin = schedule_.sections.empty() ? 0 : schedule_.sections.back().end;
    const auto end = static_cast<int>(schedule_.steps.size());
    if (begin < end) schedule_.sections.push_back({begin, end, is_loop, false, commits});
  }

  const Graph& graph_;
  ScheduleOptions options_;
  int rank_;
  std::vector<Entry> entries_;  // By node.
  int time_ = 0;                // Step::time for the steps being emitted.
  Nodes bucket_;                // The collectives that will start next in the background.
  std::size_t bucket_bytes_ = 0;
  Schedule schedule_;
};

}  // namespace

Schedule make_schedule(const Graph& graph, const Exprs& sources, ScheduleOptions options,
                       int rank) {
  return Scheduler(graph, sources, options, rank).run();
}

}  // namespace tutti::detail
