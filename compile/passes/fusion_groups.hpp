// Decides which ops share a loop over memory. fuse.cpp then makes an op::Fused of each group.
//
// A group runs where its last op stood, and is known by that op's NodeId. The graph is walked
// backward, and each op joins the group of its earliest user. All its other users then come after
// that group, so no cycle can arise. Ops are matched element by element in row-major order, so a
// reshape between two is no obstacle. A group takes one of the forms of work::Elementwise:
//   plain  relu(x + b)
//   sums   g = dy * mask;  sum(g; axes [0]);  sum(g * x; axes [0])
//   rows   e = exp(x - max(x; axes [1]));  e / sum(e; axes [1])
// On GPUs a group may also draw random numbers, and one of rows may sum over the rows too.
#pragma once

#include <limits>
#include <unordered_map>

#include "compile/passes/passes.hpp"
#include "compile/passes/strided_view.hpp"

namespace tutti::detail {

// Whether it is a reduction for a loop of sums, and so not one along rows.
bool is_fusable_sum(const Node& node);

// The iteration space of a group.
struct FusedLoop {
  using Form = work::Elementwise::Form;

  // Cuts an axis in two, such that a step of the outer part passes `edge` elements. Returns false
  // if that does not fit the axes so far.
  bool add_edge(Dim edge);
  bool add_edges(const StridedView& view);  // Those that it takes to read the view.
  bool set_form(Form wanted, Dim line_length, Dim line_inner = 1);
  Dims dims() const;
  int axes_before(Dim edge) const;
  // Whether a sum over such lines can share a loop with reductions of rows of `line_inner`.
  bool sums_columns(Dim line_length, Dim line_inner) const;

  Dim count = 1;  // Of elements.
  bool sharded = false;
  Dims edges{};  // Rising, each a multiple of the one before, and neither 1 nor `count`.
  Form form = Form::plain;
  Dim length = 1, inner = 1;     // As in work::Elementwise::lines.
  bool may_sum_columns = false;  // A loop of rows may take sums over all its rows.
  bool draws = false;
};

class FusionGroups {
 public:
  static constexpr NodeId none = std::numeric_limits<NodeId>::max();

  struct Group {
    FusedLoop loop;
    std::vector<NodeId> members{};  // Last first.
    bool has_update = false;
    std::size_t values = 0, buffers = 1;  // Upper bounds.
    std::vector<StridedView> loads{};     // Those without offsets, each of which counts once.
  };

  FusionGroups(const Graph& graph, Fusing fusing);

  // The node's group. For an op that runs as it is, that is the node itself, and `group` is null.
  NodeId group_of(NodeId id) const { return members_[id].group; }
  const Group* group(NodeId last) const;
  bool is_stored(NodeId id) const { return members_[id].stored; }
  // What a member of a group reads for its operand `index`.
  StridedView operand(NodeId id, std::size_t index) const;

 private:
  struct Member {
    NodeId group = none;
    NodeId earliest_user = none;  // The first group that reads it.
    std::size_t reads = 0;        // How often that group does.
    // How many times in a row that group reads each element. Nothing if it reads it in another way.
    std::optional<Dim> repeats = 1;
    bool stored = false;           // It must be in memory, for another group or as an output.
    bool is_update = false;        // It is a variable's next value.
    int collectives_before = 0;    // The most on any path to it.
    int barriers_before = 0;       // Likewise, of ops that no loop can do, such as matmuls.
    Dim row_length = 0;            // If not zero, it follows from a reduction of rows so long.
    unsigned stored_operands = 0;  // A bit for each view that it cannot read in place.
  };

  void look_forward(NodeId id);
  void assign(NodeId id);
  void start_group(NodeId id);
  bool try_to_join(NodeId id, NodeId last);
  bool try_to_join_sibling(NodeId id);
  bool try_to_draw(NodeId id);
  bool fit_loop(NodeId id, FusedLoop& loop) const;
  void add_member(NodeId id, NodeId last);
  void note_use(const Expr& value, NodeId user, std::optional<Dim> repeats);
  NodeId group_to_join(NodeId id) const;
  NodeId sibling_sum(NodeId id) const;
  NodeId update_sharing_operand(NodeId id, const ValueType& type, int depth = 4) const;
  bool shares_work(NodeId id, NodeId group, int depth = 4) const;
  bool shares_operand(NodeId id, NodeId group, int depth = 8) const;

  const Graph& graph_;
  bool merge_, for_gpus_;
  StridedViews views_;
  std::vector<Member> members_;  // By node.
  std::unordered_map<NodeId, Group> groups_;
  // That of the first elementwise op after the one being assigned, and of the first on scalars.
  std::array<NodeId, 2> next_group_{none, none};
  NodeId next_sums_ = none;      // Likewise for the first sum,
  NodeId next_for_team_ = none;  // and the first op that has no rows and is no scalar.
};

}  // namespace tutti::detail
