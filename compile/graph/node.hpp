// The immutable nodes behind Expr.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "compile/graph/op.hpp"
#include "compile/graph/origin.hpp"

namespace tutti::detail {

struct DefaultUpdate;
struct VariableInfo;

// Where the batch's rows lie in a value. The extent of `axis` is outer * rows * inner: inner is 28
// for [rows, 28] reshaped to [rows * 28], and 1 for [28, rows]. A value that repeats along the axis
// fits several, so any inner is right that is a multiple of `least_inner` and divides `most_inner`.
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
};

// What an op does with the rows of its operands.
enum class RowUse : std::uint8_t {
  keeps,      // or has none
  contracts,  // folds them, so that the micro-batches' results can be folded in turn
  mixes,      // anything else: it means nothing across micro-batches
};

// Something about named extents that an op took on trust, and that each call checks.
struct Assumption {
  Dim have, need;
  bool at_least;  // Else equal.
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
  // Rises with time, so sorting by it puts inputs first. Steps run in this order where they can.
  std::uint64_t serial = 0;
  Level level = Level::team;  // Meaningful once the graph is lowered.
  bool follows_combine = false;
  RowUse row_use = RowUse::keeps;
  std::vector<Assumption> assumptions;
  std::shared_ptr<VariableInfo> variable;               // Of an op::Variable.
  std::shared_ptr<const DefaultUpdate> default_update;  // Of an op::Identity. No pass keeps it.
};

// What `gradient` sees of an op. It returns one expression for each input; empty means zero.
struct Backward {
  const Exprs& in;
  const Exprs& out;
  const Exprs& out_gradients;
  const std::vector<bool>& wanted;  // By input. Gradients that are not wanted may be left empty.

  const Expr& x() const { return in[0]; }
  const Expr& y() const { return out[0]; }
  const Expr& dy() const { return out_gradients[0]; }
};

// Checks the op against its inputs and returns its results. They get the current origin.
Exprs make_all(Op op, Exprs inputs, std::shared_ptr<VariableInfo> variable = nullptr,
               std::shared_ptr<const DefaultUpdate> default_update = nullptr);
inline Expr make(Op op, Exprs inputs = {}) { return make_all(std::move(op), std::move(inputs))[0]; }

const Node& node_of(const Expr& expr);  // Refuses an empty one.
Exprs results_of(const Expr& expr);     // All the results of its node.
inline bool is_empty(const Expr& expr) { return Access::node(expr) == nullptr; }
inline int index_of(const Expr& expr) { return Access::index(expr); }
inline const ValueType& type_of(const Expr& expr) { return node_of(expr).results[index_of(expr)]; }
inline int rank_of(const Expr& expr) { return static_cast<int>(expr.dims().size()); }
inline bool has_rows(const Expr& expr) { return static_cast<bool>(type_of(expr).rows); }
inline bool same_value(const Expr& a, const Expr& b) {
  return Access::node(a) == Access::node(b) && index_of(a) == index_of(b);
}

// Inputs and variables are known by their node, so passes never rebuild them.
inline bool is_source(const Node& node) { return node.as<op::Input>() || node.as<op::Variable>(); }

// Whether its result is its operand's memory under another type.
inline bool only_renames(const Node& node) {
  return node.as<op::Reshape>() || node.as<op::Identity>() || node.as<op::Shard>();
}
inline bool routes(const Node& node) {
  return node.as<op::Route>() || node.as<op::Dispatch>() || node.as<op::Retrieve>();
}
// Whether it has the rows at a place of an all_to_all.
inline bool is_routed(const Expr& expr) { return place_in(expr.dims()).has_value(); }

// The place whose rows it has, or counts.
inline std::optional<Symbol> place_named_by(const Node& node) {
  const auto* extent = node.as<op::Extent>();
  if (extent != nullptr) return place_in(extent->dim);
  return node.results.empty() ? std::nullopt : place_in(node.results[0].dims);
}

// For messages: "'x' (f32[rows, 3])", or "f32[3] (from sum at mlp.cpp:12)".
std::string describe(const Expr& expr);
// The name of the input or variable that a value is, or was merely moved or cast from; or empty.
std::string title_of(const Expr& expr);
std::string op_name(const Op& op);

// An axis counted from the front. Refuses one outside [-rank, rank).
int resolve(Axis axis, int rank, const Expr& of);
inline int resolve(Axis axis, const Expr& of) { return resolve(axis, rank_of(of), of); }

// Every node that `roots` depend on, each by its first result, inputs first.
Exprs in_order(std::span<const Expr> roots);

}  // namespace tutti::detail
