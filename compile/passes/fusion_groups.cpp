#include "compile/passes/fusion_groups.hpp"

#include <algorithm>

#include "compile/passes/passes.hpp"

namespace tutti::detail {
namespace {

using Form = FusedLoop::Form;

// A reduction's operand as [outer, length, inner], and the form of a loop that can do it.
struct Lines {
  Form form = Form::plain;  // That stands for none.
  Dim length = 1, inner = 1;
};

Lines lines_of(const Node& node) {
  // Shorter rows, or smaller slabs, are faster in a reduction of their own, which takes many at
  // once. So is a very long row, which that can split.
  constexpr std::int64_t shortest_row = 32, longest_row = 1 << 18, smallest_slab = 1024;
  const auto* reduction = node.as<op::Reduction>();
  // A step is known to be at an expert by its result's rows, so a sum over those stays apart.
  if (reduction == nullptr || node.inputs[0].dtype() != DType::f32 || is_at_expert(node.inputs[0]))
    return {};
  const std::span dims(node.inputs[0].dims());
  const auto first = static_cast<std::size_t>(reduction->axes.front());
  const Dim outer = product(dims.first(first));
  const Dim length = product(dims.subspan(first, reduction->axes.size()));
  const Dim inner = product(dims.subspan(first + reduction->axes.size()));
  if (outer * length * inner == 0 || length == 1 || reduction->reduce_op == ReduceOp::prod)
    return {};
  if (outer != 1 && inner == 1) {
    const std::int64_t known = length.fixed().value_or(shortest_row);
    const bool fits = known >= shortest_row && known <= longest_row && rows_in(length) == 0;
    return {fits ? Form::rows : Form::plain, length};
  }
  const bool is_large = (length * inner).fixed().value_or(smallest_slab) >= smallest_slab;
  if (reduction->reduce_op != ReduceOp::sum || (outer != 1 && !is_large)) return {};
  return {Form::sums, length, inner};
}

Dim count_of(const Expr& value) { return product(value.dims()); }
bool is_scalar(const Expr& value) { return count_of(value) == 1; }
bool is_number(const StridedView& view) { return node_of(view.base).as<op::Fill>() != nullptr; }

bool gives_f64(const Node& node) {
  return node.as<op::Reduction>() && node.as<op::Reduction>()->gives_f64;
}

bool is_barrier(const Node& node) {
  return !node.inputs.empty() && !node.as<op::Map>() && !is_free(node) && !only_reshapes(node) &&
         lines_of(node).form == Form::plain;
}

// Whether nothing but collectives reads the node, be it through a reshape.
bool only_feeds_collectives(const Graph& graph, NodeId id) {
  return std::ranges::all_of(graph.users(id), [&](NodeId user) {
    return graph[user].as<op::Collective>() ||
           (graph[user].as<op::Reshape>() && only_feeds_collectives(graph, user));
  });
}

}  // namespace

bool is_fusable_reduction(const Node& node) { return lines_of(node).form != Form::plain; }

bool is_fusable_sum(const Node& node) { return lines_of(node).form == Form::sums; }

bool FusedLoop::add_edge(Dim edge) {
  if (edge == 1 || edge == count) return true;
  if (form == Form::rows && !divide(edge, length)) return false;
  const auto above =
      std::ranges::find_if(edges, [&](Dim other) { return divide(other, edge).has_value(); });
  if (above != edges.end() && *above == edge) return true;
  if ((above == edges.end() && !divide(count, edge)) ||
      (above != edges.begin() && !divide(edge, above[-1])))
    return false;
  edges.insert(above, edge);
  return true;
}

bool FusedLoop::add_edges(const StridedView& view) {
  return is_number(view) ||
         std::ranges::all_of(view.edges(), [&](Dim edge) { return add_edge(edge); });
}

bool FusedLoop::sums_columns(Dim line_length, Dim line_inner) const {
  constexpr std::int64_t longest_row = 4096;  // A block keeps its sums in registers.
  return may_sum_columns && line_length * line_inner == count &&
         line_inner.fixed().value_or(longest_row + 1) <= longest_row;
}

bool FusedLoop::set_form(Form wanted, Dim line_length, Dim line_inner) {
  if (form == Form::rows && wanted == Form::sums)
    return line_inner == length && sums_columns(line_length, line_inner);
  if (form == Form::sums && wanted == Form::rows && line_length == inner &&
      sums_columns(length, inner))
    form = Form::plain;
  if (form != Form::plain) return form == wanted && length == line_length && inner == line_inner;
  if (wanted == Form::rows && (sharded || (!edges.empty() && !divide(edges[0], line_length))))
    return false;
  std::tie(form, length, inner) = std::tie(wanted, line_length, line_inner);
  return add_edge(inner) && add_edge(length * inner);
}

Dims FusedLoop::dims() const {
  Dims found;
  Dim behind = 1;
  for (const Dim edge : edges) found.push_back(*divide(edge, std::exchange(behind, edge)));
  if (count != 1) found.push_back(*divide(count, behind));
  std::ranges::reverse(found);
  return found;
}

int FusedLoop::axes_before(Dim edge) const {
  if (edge == count) return 0;
  return edge == 1 ? static_cast<int>(edges.size()) + 1
                   : static_cast<int>(edges.end() - std::ranges::find(edges, edge));
}

FusionGroups::FusionGroups(const Graph& graph, Fusing fusing)
    : graph_(graph),
      merge_(fusing != Fusing::none),
      for_gpus_(fusing == Fusing::for_gpus),
      views_(graph, merge_),
      members_(graph.size()) {
  for (NodeId id = 0; id < graph.size(); ++id) look_forward(id);
  for (const GraphOutput& output : graph.outputs()) {
    members_[graph.id(views_.holder_of(output.value))].stored = true;
    members_[graph.id(output.value)].is_update |= !output.is_result();
  }
  for (NodeId id = graph.size() - 1; id >= 0; --id) assign(id);
}

const FusionGroups::Group* FusionGroups::group(NodeId last) const {
  const auto found = groups_.find(last);
  return found == groups_.end() ? nullptr : &found->second;
}

StridedView FusionGroups::operand(NodeId id, std::size_t index) const {
  if (is_free(graph_[id])) return views_.to_store(id);
  const Expr& input = graph_[id].inputs[index];
  return (members_[id].stored_operands >> index & 1) != 0
             ? StridedView::dense(views_.holder_of(input))
             : views_.of(input);
}

void FusionGroups::look_forward(NodeId id) {
  const Node& node = graph_[id];
  Member& self = members_[id];
  for (const NodeId input : graph_.inputs(id)) {
    self.collectives_before = std::max(self.collectives_before, members_[input].collectives_before);
    self.barriers_before = std::max(self.barriers_before, members_[input].barriers_before);
  }
  if (is_barrier(node)) ++self.barriers_before;
  if (node.as<op::Collective>()) ++self.collectives_before;
  if (const Lines lines = lines_of(node); lines.form == Form::rows) self.row_length = lines.length;
  // A backward pass finds the forward pass's reductions in memory, and needs no loop of rows.
  // Nor does an op that has had to wait for a matmul since, as a residual's next addition has.
  for (std::size_t i = 0; node.as<op::Map>() && i < node.inputs.size(); ++i) {
    const Expr& holder = views_.holder_of(node.inputs[i]);
    const NodeId base = graph_.id(is_free(node_of(holder)) ? views_.of(holder).base : holder);
    if (members_[base].row_length != 0 &&
        (!for_gpus_ || members_[base].barriers_before == self.barriers_before) &&
        graph_.attributes(base).is_gradient == graph_.attributes(id).is_gradient)
      self.row_length = members_[base].row_length;
  }
}

// Whether `group` reads this op, or one of the last few elementwise ops that lead to it.
bool FusionGroups::shares_work(NodeId id, NodeId group, int depth) const {
  if (depth == 0 || !graph_[id].as<op::Map>()) return false;
  return members_[id].earliest_user == group ||
         std::ranges::any_of(graph_.inputs(id),
                             [&](NodeId input) { return shares_work(input, group, depth - 1); });
}

// Whether `group` reads one of the whole operands that lead to this op.
bool FusionGroups::shares_operand(NodeId id, NodeId group, int depth) const {
  return depth > 0 && std::ranges::any_of(graph_[id].inputs, [&](const Expr& input) {
           const StridedView view = views_.of(input);
           if (is_number(view) || view.repeats() != Dim(1)) return false;
           const NodeId base = graph_.id(view.base);
           return members_[base].earliest_user == group ||
                  (graph_[base].as<op::Map>() && shares_operand(base, group, depth - 1));
         });
}

// Two sums over the same values are made in one pass. The later group may then have to run before
// the collective that reads this sum. That makes no cycle if as many collectives precede both.
NodeId FusionGroups::sibling_sum(NodeId id) const {
  constexpr NodeId farthest = 96;
  const NodeId next = next_sums_;
  if (next == none || next - id > farthest || gives_f64(graph_[next]) != gives_f64(graph_[id]) ||
      members_[next].collectives_before != members_[id].collectives_before)
    return none;
  const bool can_wait = members_[id].earliest_user > next || only_feeds_collectives(graph_, id);
  return can_wait && shares_operand(id, next) ? next : none;
}

// An output that nothing reads, such as an optimizer's state, has no user's group to join. It joins
// the next group instead, if the two have work in common.
NodeId FusionGroups::group_to_join(NodeId id) const {
  if (lines_of(graph_[id]).form == Form::sums) return sibling_sum(id);
  const Member& self = members_[id];
  if (self.earliest_user != none) return self.repeats ? self.earliest_user : none;
  const NodeId next = next_group_[is_scalar(graph_.value(id))];
  if (next != none && graph_[next].as<op::Map>() && shares_work(id, next)) return next;
  return self.is_update ? update_sharing_operand(id, graph_[id].results[0]) : none;
}

// An update that reads another's variable, as an average of the weights does, joins that one's
// group. Only in one loop can both overwrite their variables.
NodeId FusionGroups::update_sharing_operand(NodeId id, const ValueType& type, int depth) const {
  const Node& node = graph_[id];
  if (node.as<op::Variable>() || node.as<op::Shard>()) {
    const NodeId group = members_[id].earliest_user;
    const bool fits = group != none && members_[group].is_update && graph_.uses(group) == 1 &&
                      graph_[group].results[0].dims == type.dims &&
                      graph_[group].results[0].sharded == type.sharded;
    return fits ? group : none;
  }
  NodeId group = none;
  for (const NodeId input :
       depth > 0 && node.as<op::Map>() ? graph_.inputs(id) : std::span<const NodeId>())
    group = std::min(group, update_sharing_operand(input, type, depth - 1));
  return group;
}

// Changes the loop so that it can compute this op too, or returns false.
bool FusionGroups::fit_loop(NodeId id, FusedLoop& loop) const {
  const Node& node = graph_[id];
  const Member& self = members_[id];
  const Lines lines = lines_of(node);
  const Dim looped = count_of(node.inputs[0]);
  if (is_sharded(node.inputs[0]) != loop.sharded || looped == 0) return false;
  if (lines.form == Form::sums) {
    if (looped != loop.count || !loop.set_form(lines.form, lines.length, lines.inner)) return false;
  } else if (const Dim own = count_of(graph_.value(id)); *self.repeats != 1) {
    // The group reads it once for each row.
    if (self.row_length != *self.repeats || own * self.row_length != loop.count ||
        !loop.set_form(Form::rows, self.row_length))
      return false;
  } else if (lines.form == Form::rows && loop.form == Form::plain && own == loop.count) {
    if (loop.draws) return false;
    // The group so far becomes what follows the reduction.
    for (Dim& edge : loop.edges) edge = edge * lines.length;
    loop.count = looped;
  }
  if (lines.form == Form::rows &&
      (looped != loop.count || !loop.set_form(lines.form, lines.length)))
    return false;
  // If no loop can have both forms, it costs less to store what goes into a sum than to split a
  // norm.
  if (loop.form == Form::sums && self.row_length != 0 &&
      !loop.set_form(Form::rows, self.row_length))
    return false;
  const bool is_per_row = loop.form == Form::rows && looped * loop.length == loop.count;
  if (looped != loop.count && !is_per_row) return false;
  return std::ranges::all_of(node.inputs, [&](const Expr& input) {
    return loop.add_edges(views_.of(input).repeated(is_per_row ? loop.length : 1));
  });
}

bool FusionGroups::try_to_join(NodeId id, NodeId last) {
  const auto found = groups_.find(last);
  if (found == groups_.end()) return false;
  Group& group = found->second;
  const Node& node = graph_[id];
  const Member& self = members_[id];
  const bool same_stage = graph_.attributes(last).stage == graph_.attributes(id).stage;
  // The op's other users must not come to wait for a collective that only this group needs.
  const bool are_updates =
      self.is_update && members_[last].is_update && graph_.uses(id) == 1 && graph_.uses(last) == 1;
  const bool delays_others =
      self.stored && !are_updates && members_[last].collectives_before != self.collectives_before;
  if (graph_[last].level != node.level || (node.level == Level::micro_batch && !same_stage) ||
      delays_others || group.values + 2 * node.inputs.size() + 1 > work::Elementwise::most_values ||
      group.buffers + node.inputs.size() + 1 > work::Elementwise::most_buffers)
    return false;
  FusedLoop loop = group.loop;
  // A loop of rows could not overwrite its variables.
  if (!fit_loop(id, loop) || (loop.form == Form::rows && (group.has_update || self.is_update)))
    return false;
  group.loop = std::move(loop);
  // The group had counted each read of it as a load.
  const std::size_t reads = self.earliest_user == last ? self.reads : 0;
  group.values -= reads;
  group.buffers = group.buffers + (self.stored ? 1 : 0) - reads;
  add_member(id, last);
  return true;
}

// An op without rows that is stored anyway, such as one of a batch norm's coefficients, joins the
// next group if the two have work in common, and nothing reads it before.
bool FusionGroups::try_to_join_sibling(NodeId id) {
  Member& self = members_[id];
  const NodeId next = next_for_team_;
  if (!graph_[id].as<op::Map>() || graph_[id].level != Level::team || next == none ||
      self.earliest_user == none || self.earliest_user <= next || self.is_update ||
      groups_.at(next).loop.form != Form::plain || groups_.at(next).has_update ||
      !shares_work(id, next, 8))
    return false;
  self.stored = true;
  self.repeats = 1;
  return try_to_join(id, next);
}

// Dropout's mask is drawn where it is first used.
bool FusionGroups::try_to_draw(NodeId id) {
  const auto* uniform = graph_[id].as<op::Uniform>();
  const Member& self = members_[id];
  const auto found = groups_.find(self.earliest_user);
  if (!for_gpus_ || uniform == nullptr || uniform->dtype != DType::boolean ||
      !uniform->is_consecutive() || found == groups_.end() || self.repeats != Dim(1))
    return false;
  auto& [last, group] = *found;
  // As in try_to_join, no other user may come to wait for a collective that only this group needs.
  const auto would_be_delayed = [&, needed = members_[last].collectives_before](NodeId user) {
    return members_[user].group != self.earliest_user && members_[user].collectives_before < needed;
  };
  if (group.loop.count != count_of(graph_.value(id)) || group.loop.sharded ||
      graph_[last].level != graph_[id].level ||
      std::ranges::any_of(graph_.users(id), would_be_delayed) ||
      graph_.attributes(last).stage != graph_.attributes(id).stage ||
      group.values + 3 > work::Elementwise::most_values)
    return false;
  group.loop.draws = true;
  group.values += 2;
  add_member(id, last);
  return true;
}

void FusionGroups::start_group(NodeId id) {
  const Node& node = graph_[id];
  const Lines lines = lines_of(node);
  const Expr& looped = lines.form == Form::plain ? graph_.value(id) : node.inputs[0];
  FusedLoop& loop = groups_[id].loop = {count_of(looped), is_sharded(looped)};
  loop.may_sum_columns = for_gpus_ && !gives_f64(node);
  loop.set_form(lines.form, lines.length, lines.inner);
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    FusedLoop finer = loop;
    if (finer.add_edges(operand(id, i))) {
      loop = std::move(finer);
    } else {
      members_[id].stored_operands |= 1U << i;
    }
  }
  members_[id].stored = true;
  add_member(id, id);
}

void FusionGroups::add_member(NodeId id, NodeId last) {
  Group& group = groups_.at(last);
  members_[id].group = last;
  group.members.push_back(id);
  group.has_update |= members_[id].is_update;
  ++group.values;
  for (std::size_t i = 0; i < graph_[id].inputs.size(); ++i) {
    const StridedView view = operand(id, i);
    const auto is_same = [&](const StridedView& other) {
      return same_value(other.base, view.base) && other.axes == view.axes &&
             other.widens == view.widens;
    };
    if (view.offsets.empty() && std::ranges::any_of(group.loads, is_same)) continue;
    if (view.offsets.empty()) group.loads.push_back(view);
    group.values += view.widens ? 2 : 1;
    if (is_number(view) && merge_) continue;
    ++group.buffers;
    note_use(view.base, last, is_free(node_of(view.base)) ? std::nullopt : view.repeats());
  }
}

void FusionGroups::note_use(const Expr& value, NodeId user, std::optional<Dim> repeats) {
  Member& used = members_[graph_.id(value)];
  used.stored |= !repeats || (used.earliest_user != none && used.earliest_user != user);
  if (user > used.earliest_user) return;
  if (user < used.earliest_user)
    std::tie(used.earliest_user, used.reads, used.repeats) = std::tuple(user, 0, 1);
  ++used.reads;
  if (repeats == Dim(1) || !used.repeats) return;
  used.repeats = *used.repeats == 1 || used.repeats == repeats ? repeats : std::nullopt;
}

// Chooses the node's group. Its users have theirs already.
void FusionGroups::assign(NodeId id) {
  const Node& node = graph_[id];
  Member& self = members_[id];
  self.group = id;
  if (merge_ && only_reshapes(node)) return;  // Its users have looked through it.
  if (is_free(node)) {
    if (self.stored || !merge_) start_group(id);
    return;
  }
  if (try_to_draw(id)) return;
  const bool is_sum = lines_of(node).form == Form::sums;
  if (!node.as<op::Map>() && !(merge_ && is_fusable_reduction(node))) {
    self.stored = true;
    for (const Expr& input : node.inputs) note_use(views_.holder_of(input), id, std::nullopt);
    return;
  }
  self.stored |= is_sum;
  if (!merge_ || !(try_to_join(id, group_to_join(id)) || try_to_join_sibling(id))) start_group(id);
  if (node.as<op::Map>()) next_group_[is_scalar(graph_.value(id))] = self.group;
  if (node.as<op::Map>() && node.level == Level::team && !is_scalar(graph_.value(id)))
    next_for_team_ = self.group;
  if (is_sum || (for_gpus_ && lines_of(node).form == Form::rows)) next_sums_ = self.group;
}

}  // namespace tutti::detail
