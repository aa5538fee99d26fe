// The node behind an Expr: an op, its inputs, and the types that inference gave its results. A node
// never changes once it is made, so functions and passes share nodes freely. What a pass decides
// about a node is kept in its Graph (graph.hpp).
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "compile/graph/op.hpp"
#include "compile/graph/origin.hpp"
#include "core/ranges.hpp"

namespace tutti::detail {

struct DefaultUpdate;
struct VariableInfo;

// Where the batch's rows lie in a value. The extent of `axis` is outer * rows * inner, in that
// order in memory. Flattening [rows, 28] gives an inner of 28, and flattening [28, rows] an inner
// of 1. A value that repeats along the axis, such as a broadcast, fits several layouts: any inner
// is right that is a multiple of `least_inner` and divides `most_inner`.
struct RowLayout {
  int axis = -1;
  Dim least_inner = 1;
  Dim most_inner = 1;

  explicit operator bool() const { return axis >= 0; }
};

struct ValueType {
  DType dtype;
  Dims dims;
  RowLayout rows{};
  Expert expert{};       // Set if its rows are those that an all_to_all sent there.
  bool sharded = false;  // It has one axis, of which each rank holds only its shard.
};

// What an op does with the rows of its operands. Lowering goes by this.
enum class RowUse : std::uint8_t {
  keeps,      // Each row of the result comes from the same row of the operands, or there are none.
  contracts,  // It reduces over the rows, so the micro-batches' results can be reduced in turn.
  mixes,      // Anything else. No micro-batch can compute its part alone.
};

// A condition on symbols that inference could not prove, so that each call has to check it.
struct Assumption {
  Dim have, need;
  bool at_least;  // The condition is have >= need if set, and else have == need.
};

struct Node {
  ~Node();  // Iterative, so that a long chain cannot overflow the stack.

  template <class T>
  const T* as() const {
    return std::get_if<T>(&op);
  }

  Op op;
  Exprs inputs;
  std::vector<ValueType> results;
  Origin origin;
  std::uint64_t serial = 0;      // Counts the nodes made, so a node's inputs have smaller ones.
  Level level = Level::team;     // Meaningful once the graph is lowered.
  bool follows_combine = false;  // It is a combine, or depends on one.
  RowUse row_use = RowUse::keeps;
  std::vector<Assumption> assumptions;
  Dims settings;  // The extents that the op evaluates, besides those of its operands and results.
  std::shared_ptr<VariableInfo> variable;               // Set on an op::Variable.
  std::shared_ptr<const DefaultUpdate> default_update;  // May be set on an op::Identity.
};

// What an op's `gradient` rule is given. The rule returns one expression for each input, and an
// empty one stands for zero.
struct Backward {
  const Exprs& in;
  const Exprs& out;
  const Exprs& out_gradients;
  const std::vector<bool>& wanted;  // By input. Gradients that are not wanted may be left empty.

  const Expr& x() const { return in[0]; }
  const Expr& y() const { return out[0]; }
  const Expr& dy() const { return out_gradients[0]; }
};

// Makes a node, with the origin of the LocationScope in force, and returns its results. Throws
// Error if the op does not fit its inputs.
Exprs make_all(Op op, Exprs inputs, std::shared_ptr<VariableInfo> variable = nullptr,
               std::shared_ptr<const DefaultUpdate> default_update = nullptr);
inline Expr make(Op op, Exprs inputs = {}) { return make_all(std::move(op), std::move(inputs))[0]; }

Exprs results_of(const Expr& expr);  // All the results of the same node.
Expr first_result(Expr expr);
inline bool is_empty(const Expr& expr) { return Access::node(expr) == nullptr; }
[[noreturn]] void refuse_empty();
inline const Node& node_of(const Expr& expr) {
  if (is_empty(expr)) refuse_empty();
  return *Access::node(expr);
}
inline int index_of(const Expr& expr) { return Access::index(expr); }  // Among its node's results.
inline const ValueType& type_of(const Expr& expr) { return node_of(expr).results[index_of(expr)]; }
inline int rank_of(const Expr& expr) { return static_cast<int>(expr.dims().size()); }
inline bool has_rows(const Expr& expr) { return static_cast<bool>(type_of(expr).rows); }
inline bool is_at_expert(const Expr& expr) { return static_cast<bool>(type_of(expr).expert); }
inline bool is_sharded(const Expr& expr) { return type_of(expr).sharded; }
inline bool same_value(const Expr& a, const Expr& b) {
  return Access::node(a) == Access::node(b) && index_of(a) == index_of(b);
}

// A source is an input, a variable or a scan's parameter. It is known by its node's address, so no
// pass replaces it.
inline bool is_source(const Node& node) {
  return node.as<op::Input>() || node.as<op::Variable>() || node.as<op::Parameter>();
}
// Whether the node's result is its first operand's memory, so that it needs no step.
inline bool is_alias(const Node& node) {
  return node.as<op::Reshape>() || node.as<op::Identity>() || node.as<op::Shard>() ||
         node.as<op::Composite>() || node.as<op::Require>();
}
inline bool is_all_to_all(const Node& node) {
  return node.as<op::Route>() || node.as<op::Dispatch>() || node.as<op::Retrieve>();
}
// Whether only the graph that the user wrote may have this op.
inline bool needs_lowering(const Node& node) {
  return node.as<op::Global>() || node.as<op::PerPiece>() || node.as<op::Combine>() ||
         node.as<op::Grad>() || node.as<op::Reaches>() || node.as<op::EndStage>();
}
inline bool stops_gradient(const Node& node) {
  return node.as<op::Identity>() && node.as<op::Identity>()->stops_gradient;
}
inline bool passes_gradient(const Node& node, std::size_t input) {
  return is_float(node.inputs[input].dtype()) && !stops_gradient(node);
}
inline bool is_zeros(const Expr& expr) {
  const auto* fill = node_of(expr).as<op::Fill>();
  return fill != nullptr && fill->value.real == 0;
}
// The expert whose rows the node's first result has, or whose rows an op::Extent counts.
inline Expert expert_of(const Node& node) {
  const auto* extent = node.as<op::Extent>();
  return extent != nullptr ? expert_in({extent->dim}) : node.results[0].expert;
}
// The node's settings and its results' dims that are not numbers, and their symbols, with repeats.
Dims dims_in(const Node& node);
std::vector<Symbol> symbols_in(const Node& node);

// For messages: "'x' (f32[rows, 3])", or "f32[3] (from mlp.cpp:12: sum)".
std::string describe(const Expr& expr);
// The name of the input or variable that a value is, or is a view or cast of. Otherwise empty.
std::string source_name(const Expr& expr);
std::string op_name(const Op& op);

// Turns an axis that may count from the end into one that counts from the front. Throws Error for
// one outside [-rank, rank).
int resolve(Axis axis, int rank, const Expr& of);
inline int resolve(Axis axis, const Expr& of) { return resolve(axis, rank_of(of), of); }

}  // namespace tutti::detail
