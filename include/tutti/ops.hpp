// The ops, which build graphs out of expressions and compute nothing until a Function is called.
// Names and broadcasting are NumPy's, but dtypes mix only through `cast`. A comment here says what
// an op returns, and docs/ops.md has the full rules.
#pragma once

#include <cstdint>
#include <optional>
#include <source_location>
#include <string_view>
#include <utility>
#include <vector>

#include "tutti/expr.hpp"

#pragma GCC visibility push(default)
namespace tutti {

// ---- Element by element ------------------------------------------------------------------------

// Arithmetic. Integers wrap.
Expr operator+(Operand a, Operand b);
Expr operator-(Operand a, Operand b);
Expr operator*(Operand a, Operand b);
Expr operator/(Operand a, Operand b);  // floating point only
Expr operator-(Arg x);
Expr floor_divide(Operand a, Operand b);        // integers only; a zero divisor gives 0
Expr remainder(Operand a, Operand b);           // integers only; it has the divisor's sign
Expr pow(Operand base, Operand exponent);       // for integers, a fraction rounds to 0
Expr maximum(Operand a, Operand b);             // NaN if either is NaN
Expr minimum(Operand a, Operand b);             // NaN if either is NaN
Expr clip(Arg x, Operand low, Operand high);    // x, kept within the bounds
Expr where(Arg test, Operand yes, Operand no);  // computes both sides

// Comparisons and logic give `bool`.
Expr operator<(Operand a, Operand b);
Expr operator>(Operand a, Operand b);
Expr operator<=(Operand a, Operand b);
Expr operator>=(Operand a, Operand b);
Expr equal(Operand a, Operand b);
Expr not_equal(Operand a, Operand b);
Expr logical_and(Operand a, Operand b);
Expr logical_or(Operand a, Operand b);
Expr logical_xor(Operand a, Operand b);
Expr logical_not(Arg x);
Expr isnan(Arg x);
Expr isinf(Arg x);
Expr isfinite(Arg x);

// These take integers and floats.
Expr abs(Arg x);
Expr sign(Arg x);  // -1, 0 or 1
Expr square(Arg x);
Expr relu(Arg x);  // the larger of x and 0

// These take only floats. Those that <cmath> has too mean the same here.
Expr floor(Arg x);
Expr ceil(Arg x);
Expr sqrt(Arg x);
Expr exp(Arg x);
Expr log(Arg x);
Expr log1p(Arg x);
Expr sin(Arg x);
Expr cos(Arg x);
Expr tanh(Arg x);
Expr erf(Arg x);
Expr sigmoid(Arg x);    // 1 / (1 + exp(-x))
Expr softplus(Arg x);   // log(1 + exp(x))
Expr gelu(Arg x);       // the exact form, with erf
Expr gelu_tanh(Arg x);  // its approximation with tanh
Expr silu(Arg x);       // x * sigmoid(x)
Expr rsqrt(Arg x);      // 1 / sqrt(x)
Expr round(Arg x);      // halves go to the even neighbour, as in NumPy and unlike <cmath>
Expr trunc(Arg x);
Expr cbrt(Arg x);
Expr exp2(Arg x);
Expr expm1(Arg x);
Expr log2(Arg x);
Expr log10(Arg x);
Expr tan(Arg x);
Expr asin(Arg x);
Expr acos(Arg x);
Expr atan(Arg x);
Expr sinh(Arg x);
Expr cosh(Arg x);
Expr asinh(Arg x);
Expr acosh(Arg x);
Expr atanh(Arg x);
Expr erfc(Arg x);
Expr lgamma(Arg x);
Expr atan2(Operand y, Operand x);
Expr hypot(Operand a, Operand b);
Expr fmod(Operand a, Operand b);
Expr copysign(Operand magnitude, Operand sign);

// A float that is cast to an integer is truncated and saturates, and NaN gives 0. An integer that
// does not fit wraps.
Expr cast(Arg x, DType dtype);
Expr stop_gradient(Arg x);  // x, with a gradient of zero

// ---- Reductions: over every axis, or over those given ------------------------------------------

// With `keepdims` the axes stay, with length 1. Sums and products of bool and u8 are i64.
Expr sum(Arg x);
Expr sum(Arg x, Axes axes, bool keepdims = false);
Expr prod(Arg x);
Expr prod(Arg x, Axes axes, bool keepdims = false);
Expr max(Arg x);  // NaN if any element is NaN
Expr max(Arg x, Axes axes, bool keepdims = false);
Expr min(Arg x);
Expr min(Arg x, Axes axes, bool keepdims = false);
Expr mean(Arg x);  // only for floats, as are var and logsumexp
Expr mean(Arg x, Axes axes, bool keepdims = false);
Expr var(Arg x);  // divides by the count, as NumPy does
Expr var(Arg x, Axes axes, bool keepdims = false);
Expr logsumexp(Arg x);  // log(sum(exp(x))), without overflow
Expr logsumexp(Arg x, Axes axes, bool keepdims = false);
Expr any(Arg x);  // whether any element is not zero
Expr any(Arg x, Axes axes, bool keepdims = false);
Expr all(Arg x);  // whether no element is zero
Expr all(Arg x, Axes axes, bool keepdims = false);

// Running sums, each of which includes its own element. Along `rows` they run over the whole batch.
Expr cumsum(Arg x, Axis axis);
Expr cumprod(Arg x, Axis axis);  // running products, likewise

// The position of the first extreme, as i64. NaN counts as the extreme.
Expr argmax(Arg x, Axis axis, bool keepdims = false);
Expr argmin(Arg x, Axis axis, bool keepdims = false);

// The k largest elements along an axis, largest first. Of equal ones, the earlier comes first.
struct TopK {
  Expr values;
  Expr indices;
};
TopK top_k(Arg x, std::int64_t k, Axis axis = -1);

// The elements along an axis in order, and the positions that they came from, as i64. Equal ones
// keep their order. NaN counts as the largest.
Expr sort(Arg x, Axis axis = -1, bool descending = false);
Expr argsort(Arg x, Axis axis = -1, bool descending = false);

// ---- Matmul and losses -------------------------------------------------------------------------

Expr matmul(Arg a, Arg b);                   // vectors, matrices, or broadcast stacks of matrices
Expr softmax(Arg x, Axis axis);              // exp(x), scaled to sum to 1 along the axis
Expr log_softmax(Arg x, Axis axis);          // its logarithm, without overflow
Expr cross_entropy(Arg logits, Arg labels);  // one loss for each label; classes on the last axis
// Einstein summation, as in NumPy: tutti::einsum("bij,bjk->bik", {a, b}).
Expr einsum(std::string_view subscripts, const std::vector<Expr>& operands,
            std::source_location where = std::source_location::current());

// ---- Linear algebra, on a square matrix or a stack of them, [..., n, n] ------------------------

// A matrix that is not finite gives NaN. A singular one fails the call in `solve` and `inverse`.
Expr solve(Arg a, Arg b);  // x, where a x = b; b is [n] or [..., n, k], and the stacks broadcast
Expr inverse(Arg a);
Expr logdet(Arg a);  // minus infinity if a is singular, and NaN if its determinant is negative

// These two take symmetric matrices, and read only the lower triangle.
Expr cholesky(Arg a);  // the lower L, where a = L Lᵀ; fails the call unless a is positive definite
struct Eigh {
  Expr values;   // [..., n], ascending
  Expr vectors;  // [..., n, n]: columns of length 1, each with its largest element positive
};
Eigh eigh(Arg a);

// ---- Images, [N, C, H, W], and sequences -------------------------------------------------------

// A height and a width, or one number for both.
struct Size2 {
  Size2(std::integral auto both) : Size2(both, both) {}
  Size2(std::int64_t down, std::int64_t across) : height(down), width(across) {}

  std::int64_t height, width;
};

// How a convolution's window moves.
struct ConvOptions {
  Size2 stride = 1;         // between windows
  Size2 padding = 0;        // zeros, on each side
  Size2 dilation = 1;       // between a window's taps
  std::int64_t groups = 1;  // of channels, each with filters of its own
};
// Cross-correlation, as in PyTorch. `weights` is [filters, C / groups, height, width].
Expr conv2d(Arg images, Arg weights, ConvOptions options = {});

// How a pooling window moves.
struct PoolOptions {
  std::optional<Size2> stride{};  // the window, if not given
  Size2 padding = 0;              // at most half the window
};
// A window that would reach past the padded edge is dropped.
Expr max_pool2d(Arg images, Size2 window, PoolOptions options = {});  // a tie goes to the first
Expr avg_pool2d(Arg images, Size2 window, PoolOptions options = {});  // padding counts as zeros

// The function that a recurrence applies at each step. For `lstm`, its argument holds the gates i,
// f, g and o, as in PyTorch.
enum class Cell { tanh, relu, lstm };
// Returns the states h[t] = cell(inputs[t] + h[t - 1] Wᵀ), from a state of zeros. `inputs` is
// [steps, N, Z] and `weights` [Z, H], where Z is H, or 4 H for `lstm`. Returns [steps, N, H].
Expr recurrence(Arg inputs, Arg weights, Cell cell);

// ---- Movement ----------------------------------------------------------------------------------

Expr reshape(Arg x, std::vector<Dim> dims);       // one extent may be -1
Expr flatten(Arg x, Axis from = 0);               // joins this axis and all after it
Expr expand_dims(Arg x, Axis axis);               // inserts an axis of length 1
Expr squeeze(Arg x, Axis axis);                   // removes an axis of length 1
Expr transpose(Arg x);                            // reverses the axes
Expr transpose(Arg x, Axes permutation);          // axis i of the result is permutation[i] of x
Expr broadcast_to(Arg x, std::vector<Dim> dims);  // repeats along new axes, and those of length 1
// `concatenate` joins along an axis that is fixed in all parts, or has the same names in all, and
// `stack` along a new one. With a list in braces they need their namespace:
// tutti::concatenate({a, b}).
Expr concatenate(const std::vector<Expr>& parts, Axis axis = 0,
                 std::source_location where = std::source_location::current());
Expr stack(const std::vector<Expr>& parts, Axis axis = 0,
           std::source_location where = std::source_location::current());
// Python's `begin:end:step` along one axis; `std::nullopt` leaves a bound open.
Expr slice(Arg x, Axis axis, std::optional<std::int64_t> begin,
           std::optional<std::int64_t> end = std::nullopt, std::int64_t step = 1);
// `widths` holds one {before, after} for each axis. It must be {0, 0} for `rows` and other names.
Expr pad(Arg x, const std::vector<std::pair<std::int64_t, std::int64_t>>& widths,
         Operand value = 0);
// `reflect` pads 1 2 3 as 3 2 1 2 3 2 1, and `replicate` as 1 1 1 2 3 3 3.
enum class PadMode { reflect, replicate };
Expr pad(Arg x, const std::vector<std::pair<std::int64_t, std::int64_t>>& widths, PadMode mode);

// How `split` cuts an axis, as in NumPy: into a number of equal parts, or at a list of positions.
struct SplitAt {
  SplitAt(std::integral auto count) : equal_parts(static_cast<std::int64_t>(count)) {}
  SplitAt(std::initializer_list<std::int64_t> list) : positions(list) {}
  SplitAt(std::vector<std::int64_t> list) : positions(std::move(list)) {}

  std::optional<std::int64_t> equal_parts;
  std::vector<std::int64_t> positions;
};
std::vector<Expr> split(Arg x, const SplitAt& at, Axis axis = 0);
Expr flip(Arg x, Axes axes);                      // reverses the order along these axes
Expr roll(Arg x, std::int64_t shift, Axis axis);  // element i moves to i + shift, and wraps around
Expr tile(Arg x, std::vector<Dim> repeats);  // copies of x side by side, counted from the last axis
// These zero what lies above, or below, a diagonal of the last two axes. Diagonal 1 is the one
// above the main one.
Expr tril(Arg x, std::int64_t diagonal = 0);
Expr triu(Arg x, std::int64_t diagonal = 0);

// ---- Indexing: an index outside [0, n) is an error ---------------------------------------------

Expr take(Arg table, Arg indices, Axis axis = 0);         // the axes of `indices` replace `axis`
Expr take_along_axis(Arg table, Arg indices, Axis axis);  // `indices` has the table's axes
Expr one_hot(Arg indices, Dim classes, DType dtype = DType::f32);  // adds a last axis
// NumPy's table[i, j, ...]: one array for each of the leading axes, all broadcast together.
Expr index(Arg table, const std::vector<Expr>& indices);
// The table, with `values` put at, or added to, the elements that take_along_axis would pick. Where
// an index repeats, `scatter` keeps the last value.
Expr scatter(Arg table, Arg indices, Operand values, Axis axis);
Expr scatter_add(Arg table, Arg indices, Operand values, Axis axis);
// How often each of 0 to length - 1 occurs, as i64, or the sum of its weights.
Expr bincount(Arg indices, Dim length);
Expr bincount(Arg indices, Dim length, Arg weights);

// ---- Spreading a model over the workers: see docs/large-models.md -------------------------------

// Returns x, moved to the next stage of a pipeline. An op runs on the latest stage of its operands.
Expr end_stage(Arg x);

// Sends rows to a number of places, such as the experts of a mixture, and back. Places may get
// different numbers of rows. Each belongs to one worker, which runs the ops on that place's rows,
// and alone holds the variables that those ops read.
class AllToAll {
 public:
  // Returns the rows of x that each place gets, in batch order. The leading axes of x must be those
  // of the destinations.
  std::vector<Expr> send(Arg x) const;
  // Takes one value for each place, and returns its rows to where they came from. A row that went
  // nowhere comes back as zeros.
  Expr send_back(const std::vector<Expr>& parts,
                 std::source_location where = std::source_location::current()) const;

 private:
  friend struct detail::Access;
  Expr value_;
  std::vector<Dim> dims_;
};
// `destinations` holds a place for each row or, with a second axis, several different places. A row
// whose place is -1 goes nowhere.
AllToAll all_to_all(Arg destinations, std::int64_t places);

// ---- Values from nothing -----------------------------------------------------------------------

// These have one value in every element.
Expr full(std::vector<Dim> dims, Operand value, DType dtype = DType::f32);
Expr zeros_like(Arg x);
Expr ones_like(Arg x);
// 0, 1, 2 and so on. `arange(rows)` numbers the rows of the whole batch.
Expr arange(Dim count, DType dtype = DType::i64,
            std::source_location where = std::source_location::current());
// The length of a Dim, as a scalar. `extent(rows)` counts the rows that a sum would run over there:
// by default the whole batch's, under a Reduce the micro-batch's, and in Scope::worker the
// worker's.
Expr extent(Dim dim, DType dtype = DType::i64,
            std::source_location where = std::source_location::current());

// Random numbers are new at each call, and the same for any number of workers and slices.
Expr uniform(std::vector<Dim> dims, DType dtype = DType::f32,  // in [0, 1)
             std::source_location where = std::source_location::current());
Expr normal(std::vector<Dim> dims, DType dtype = DType::f32,  // mean 0, variance 1
            std::source_location where = std::source_location::current());
Expr randint(std::int64_t low, std::int64_t high, std::vector<Dim> dims,  // in [low, high)
             DType dtype = DType::i64,
             std::source_location where = std::source_location::current());
// Draws a position along the axis, as i64, with the probabilities softmax(logits, axis).
Expr categorical(Arg logits, Axis axis = -1);
// Zeroes each element with this probability, and scales the rest to keep the mean.
Expr dropout(Arg x, double probability);

}  // namespace tutti
#pragma GCC visibility pop
