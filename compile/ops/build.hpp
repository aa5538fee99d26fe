// Helpers that the files of ops share with each other and with the passes. Like the public ops they
// make nodes, but they open no LocationScope: the nodes get the origin that is in force.
#pragma once

#include "compile/graph/graph.hpp"
#include "compile/graph/inference.hpp"
#include "tutti/ops.hpp"

namespace tutti::detail {

inline const Expr& operand(const Expr& value, int index = 0) {
  return node_of(value).inputs[index];
}
inline bool is_map(const Expr& x, Fn fn) {
  return node_of(x).as<op::Map>() && node_of(x).as<op::Map>()->fn == fn;
}
Expr fill(Number value, DType dtype, Dims dims);  // Refuses a number that the dtype cannot hold.
// These two return `x` itself if it has these dims already.
Expr reshaped(const Expr& x, Dims dims);
Expr broadcast(const Expr& x, Dims dims);
// The dims that two operands broadcast to, by NumPy's rule. A symbol is never taken to be 1. This
// checks nothing: broadcasting each operand to the result does.
Dims broadcast_dims(const Dims& a, const Dims& b);
Expr reduce(const Expr& x, op::Reduction reduction);
Axes every_axis(const Arg& x);
std::vector<int> resolve_all(const Axes& axes, const Expr& x);  // Sorted. Refuses a repeat.
std::string index_subject(const Expr& indices, const char* noun = "index");  // See op::Take.
Expr pick_along(const Expr& table, const Expr& indices, int axis, std::string subject);
Expr requiring(Dim have, Dim need, const Expr& x);  // See op::Require.
// An option that must have exactly these dims. To broadcast it would hide a swapped axis.
Expr with_dims(const char* name, const Expr& value, const Dims& dims);
Expr digamma(const Expr& x);  // The derivative of lgamma.

void require_float(const Expr& x);
void require_same_dtype(const Expr& a, const Expr& b);
void require_indices(const Expr& x);
void require_widths(const Expr& x, const PadWidths& widths);
void require_gradient(const Node& node);  // Refuses a kernel or a combine that has none.
Exprs apply_gradient_rule(const Op& op, const Backward& backward);  // Refuses an op without one.
// total += term, where an empty Expr stands for zero.
void accumulate(Expr& total, const Expr& term);
// Whether the value is a concatenation with zeros at fixed places, as the gradient of a slice is.
bool is_padded(const Expr& value);
// Turns such terms of one sum into as few as their overlaps allow, by putting each one's values in
// place of another's zeros.
Exprs join_padded(const Exprs& terms);
// By NodeId, up to `last`: whether a small change in `values` can change the node.
std::vector<bool> find_varying(const Graph& graph, const Exprs& values, NodeId last);
// By NodeId: whether a small change in the node can change `scalar`.
std::vector<bool> find_reaching(const Graph& graph, NodeId scalar);

// An optimizer skips a parameter that the loss does not depend on, as PyTorch does when `grad` is
// None. Givens can change that after `grad` was called. For a gradient that is in such doubt, this
// returns a bool scalar that is true if the loss does depend on the parameter. For any other it
// returns an empty Expr. It sees through `where(reach_of(g), ..., 0)`, and through scaling.
Expr reach_of(const Expr& gradient);
// A matmul in which some rows of `a` are padding. They get no gradient, so whatever they hold, be
// it NaN, adds nothing to the gradient for `b`.
Expr padded_matmul(const Arg& a, const Arg& b);

// x, but NaN where the mask is set. So is the gradient there, unless none arrives.
Expr nan_where(const Expr& mask, const Expr& x);

// How many times as wide as the state a cell's argument is.
constexpr int gates_of(Cell cell) { return cell == Cell::lstm ? 4 : cell == Cell::gru ? 3 : 1; }

// The permutations from [N, C, H, W] to [N, H, W, C], and back.
inline constexpr std::array<int, 4> to_channels_last{0, 2, 3, 1};
inline constexpr std::array<int, 4> to_channels_first{0, 3, 1, 2};
// Between [N, heads, length, depth] and [N, length, heads, depth], either way.
inline constexpr std::array<int, 4> swap_heads{0, 2, 1, 3};
Expr permuted(const Expr& x, std::span<const int> permutation);

// How many positions a window has along an axis of `images`. Refuses a window that does not fit.
Dim window_count(const Expr& images, int axis, const op::Window& window, bool ceil_mode = false);
void require_valid(const op::Window& window);
// The input positions of each window's taps, as i64 [count, taps]. Those on the padding lie
// outside.
Expr tap_positions(Dim count, const op::Window& window);
// Refuses anything but floats with so many axes, of which the second is a number of channels.
void require_images(const Expr& x, int rank);
// What Convolution and Pooling infer alike of a channels-last operand or result.
void infer_image(Inference& node, const Dims& dims);

// The extent that counts the rows of a micro-batch, a worker or the team.
Dim rows_at(Level level);
work::RowsBefore rows_before_in(Level level);  // Makes op::Iota count from that group's first row.
// Lowers `combine(value, reduce, scope)`, where `value` is lowered already.
Expr collect(const Expr& value, Reduce reduce, Level scope);
// This micro-batch's rows of a value that has all the rows of `scope` along `axis`.
Expr own_rows(const Expr& whole, int axis, Level scope);
Reduce reduce_of(ReduceOp reduce_op);
// Casts bool and u8 to i64, the dtype in which they are summed or multiplied.
Expr widened_for_sums(const Expr& x);

// The loss of each label, [...], for logits [..., classes]. `labels` are f32 numbers of classes, or
// negative where they are ignored. It is `plain`, which was made from one use of the logits, with
// an op::LinearCrossEntropy as its kernel if a wide linear layer made those.
Expr with_linear_kernel(const Expr& plain, const Expr& logits, const Expr& labels);

// The two halves of `dropout`: a bool like `x` that says which elements are kept, and its use.
Expr dropout_mask(const Expr& x, double probability);
Expr dropped_out(const Expr& x, const Expr& kept, double probability);
// x less its maximum along the last axis, so that its exponential cannot overflow. With
// `keeps_infinities`, a row of nothing but minus infinity stays so, and does not become NaN.
Expr below_row_maximum(const Expr& x, bool keeps_infinities = false);
// Whether a softmax along the last axis is best made of plain ops, which fuse with their
// neighbours.
bool has_long_rows(const Expr& x);

}  // namespace tutti::detail
