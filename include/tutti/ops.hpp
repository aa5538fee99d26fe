// The ops, which build graphs out of expressions and compute nothing until a Function is called.
// Names and broadcasting are NumPy's, but dtypes mix only through `cast`. A comment here says what
// an op returns, and docs/ops.md has the full rules.
#pragma once

#include <cstdint>
#include <functional>
#include <iterator>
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
Expr stop_gradient(Arg x);            // x, with a gradient of zero
Expr named(Arg x, std::string name);  // x, which the prompt's `inspect` then knows by this name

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
struct CrossEntropyOptions {
  std::optional<std::int64_t> ignore{};  // a label whose loss and weight are 0, such as -100
  Expr weights{};                        // one for each class
  double smoothing = 0;                  // the share of the target that is spread over all classes
  bool mean = false;  // return PyTorch's mean: the sum of the losses over that of their weights
};
// `targets` are labels, or probabilities with the shape of the logits.
Expr cross_entropy(Arg logits, Arg targets, const CrossEntropyOptions& options);
// Einstein summation, as in NumPy: tutti::einsum("bij,bjk->bik", {a, b}).
Expr einsum(std::string_view subscripts, const std::vector<Expr>& operands,
            std::source_location where = std::source_location::current());

// ---- Attention and norms -----------------------------------------------------------------------

// `mask` and `bias` broadcast to the scores, [..., heads, L, S].
struct ScoreOptions {
  Expr mask{};                    // bool: true where a query may attend to a key
  Expr bias{};                    // added to the scores
  bool causal = false;            // no query attends to a later key; the last of both are level
  double dropout = 0;             // of the attention weights
  std::optional<double> scale{};  // of the scores; 1 / sqrt(E), if not given
};
// softmax(queries keysᵀ * scale + bias) values, for [..., heads, L, E], [..., groups, S, E] and
// [..., groups, S, V]. `groups` divides `heads`. A query that may attend to no key gives zeros.
Expr attention(Arg queries, Arg keys, Arg values, const ScoreOptions& options = {});

struct NormOptions {
  Expr weight{}, bias{};  // applied to the result, if given
  double epsilon = 1e-5;
};
// These two normalize over as many last axes as `weight` or `bias` has, or else over the last one.
Expr layer_norm(Arg x, const NormOptions& options = {});  // to mean 0 and variance 1
Expr rms_norm(Arg x, const NormOptions& options = {});    // to a mean square of 1
// Normalizes each group of the channels of [N, C, ...]. `weight` and `bias` are [C].
Expr group_norm(Arg x, std::int64_t groups, const NormOptions& options = {});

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

// ---- Images, [N, C, H, W], and their like in one and three dimensions --------------------------

// A height and a width, or one number for both.
struct Size2 {
  Size2(std::integral auto both) : Size2(both, both) {}
  Size2(std::int64_t down, std::int64_t across) : height(down), width(across) {}

  std::int64_t height, width;
};

// A depth, a height and a width, or one number for all.
struct Size3 {
  Size3(std::integral auto all) : Size3(all, all, all) {}
  Size3(std::int64_t deep, std::int64_t down, std::int64_t across)
      : depth(deep), height(down), width(across) {}

  std::int64_t depth, height, width;
};

// How a convolution's window moves.
struct ConvOptions {
  Size2 stride = 1;         // between windows
  Size2 padding = 0;        // zeros, on each side
  Size2 dilation = 1;       // between a window's taps
  std::int64_t groups = 1;  // of channels, each with filters of its own
};
struct Conv1dOptions {
  std::int64_t stride = 1, padding = 0, dilation = 1, groups = 1;
};
struct Conv3dOptions {
  Size3 stride = 1, padding = 0, dilation = 1;
  std::int64_t groups = 1;
};
// Cross-correlation, as in PyTorch. `weights` is [filters, C / groups, taps along each axis...].
Expr conv1d(Arg signals, Arg weights, Conv1dOptions options = {});
Expr conv2d(Arg images, Arg weights, ConvOptions options = {});
Expr conv3d(Arg volumes, Arg weights, Conv3dOptions options = {});
// Their transposes, which enlarge by the stride. `weights` is [C, filters / groups, taps...].
// `output_padding` lengthens the result at its end, by less than the stride.
Expr conv_transpose1d(Arg signals, Arg weights, Conv1dOptions options = {},
                      std::int64_t output_padding = 0);
Expr conv_transpose2d(Arg images, Arg weights, ConvOptions options = {}, Size2 output_padding = 0);
Expr conv_transpose3d(Arg volumes, Arg weights, Conv3dOptions options = {},
                      Size3 output_padding = 0);

// How a pooling window moves.
struct PoolOptions {
  std::optional<Size2> stride{};  // the window, if not given
  Size2 padding = 0;              // at most half the window
  bool ceil_mode = false;         // keep a last window that reaches past the padded edge
  bool count_padding = true;      // in an average, as zeros
};
Expr max_pool2d(Arg images, Size2 window, PoolOptions options = {});  // a tie goes to the first
Expr avg_pool2d(Arg images, Size2 window, PoolOptions options = {});
// These choose their windows so that the result has this height and width.
Expr adaptive_max_pool2d(Arg images, Dim height, Dim width);
Expr adaptive_avg_pool2d(Arg images, Dim height, Dim width);

// `linear` is bilinear for images. With `align_corners` it keeps the centres of the corner pixels
// in place, and else their outer edges.
enum class Interpolation { nearest, linear };
// PyTorch's `interpolate`: gives the last axes of x these extents.
Expr resize(Arg x, const std::vector<Dim>& size, Interpolation mode = Interpolation::nearest,
            bool align_corners = false);

// ---- Sequences ---------------------------------------------------------------------------------

// What one step of a scan returns, and what the scan does.
struct ScanStep {
  std::vector<Expr> carries{};  // for the next step; from the scan, those after the last
  std::vector<Expr> outputs{};  // from the scan, each is stacked along a new first axis
};
using ScanFunction =
    std::function<ScanStep(const std::vector<Expr>& carries, const std::vector<Expr>& elements)>;
struct ScanOptions {
  std::optional<Dim> length{};  // the first axis of the sequences, if not given
  bool reverse = false;         // start at their end; outputs stay at their own positions
};
// A loop in the graph. `step` is called once, here, to build it. Each step gets the carries and one
// element of each sequence, and may use any other value too.
ScanStep scan(const ScanFunction& step, const std::vector<Expr>& initial,
              const std::vector<Expr>& sequences, const ScanOptions& options = {},
              std::source_location where = std::source_location::current());

// The function that a recurrence applies at each step. Its argument holds the gates in PyTorch's
// order: i, f, g and o for `lstm`, and r, z and n for `gru`.
enum class Cell { tanh, relu, lstm, gru };
// Returns the states h[t] = cell(inputs[t], h[t - 1] Wᵀ) as [steps, N, H], from a state of zeros.
// `inputs` is [steps, N, Z] and `weights` [Z, H], where Z is H, 4 H for `lstm`, or 3 H for `gru`.
Expr recurrence(Arg inputs, Arg weights, Cell cell);

// Each of these may be left empty.
struct RecurrenceOptions {
  Expr h{}, c{};         // the initial state, [N, H]; only an `lstm` has c
  Expr bias{};           // [Z], added to h Wᵀ
  Expr lengths{};        // [N]; a row's later steps are padding, whose states are zero
  bool reverse = false;  // go from the last step to the first
};
struct Recurrent {
  Expr states;  // [steps, N, H]
  Expr h, c;    // the final state
};
Recurrent recurrence(Arg inputs, Arg weights, Cell cell, const RecurrenceOptions& options);

// ---- Movement ----------------------------------------------------------------------------------

Expr reshape(Arg x, std::vector<Dim> dims);       // one extent may be -1
Expr flatten(Arg x, Axis from = 0);               // joins this axis and all after it
Expr expand_dims(Arg x, Axis axis);               // inserts an axis of length 1
Expr squeeze(Arg x, Axis axis);                   // removes an axis of length 1
Expr transpose(Arg x);                            // reverses the axes
Expr transpose(Arg x, Axes permutation);          // axis i of the result is permutation[i] of x
Expr broadcast_to(Arg x, std::vector<Dim> dims);  // repeats along new axes, and those of length 1
// `concatenate` joins along an axis that the parts have, and `stack` along a new one. With a list
// in braces they need their namespace: tutti::concatenate({a, b}).
Expr concatenate(const std::vector<Expr>& parts, Axis axis = 0,
                 std::source_location where = std::source_location::current());
Expr stack(const std::vector<Expr>& parts, Axis axis = 0,
           std::source_location where = std::source_location::current());
// Python's `begin:end:step` along one axis; `std::nullopt` leaves a bound open.
Expr slice(Arg x, Axis axis, std::optional<Dim> begin, std::optional<Dim> end = std::nullopt,
           std::int64_t step = 1);
// One {before, after} for each axis.
struct PadWidths {
  PadWidths(std::initializer_list<std::pair<Dim, Dim>> pairs) : list(pairs) {}
  template <class T>
  PadWidths(const std::vector<std::pair<T, T>>& pairs) : list(pairs.begin(), pairs.end()) {}

  template <std::input_iterator Iterator>
  PadWidths(Iterator first, Iterator last) : list(first, last) {}

  std::vector<std::pair<Dim, Dim>> list;
};
Expr pad(Arg x, const PadWidths& widths, Operand value = 0);
// `reflect` pads 1 2 3 as 3 2 1 2 3 2 1, and `replicate` as 1 1 1 2 3 3 3.
enum class PadMode { reflect, replicate };
Expr pad(Arg x, const PadWidths& widths, PadMode mode);

// How `split` cuts an axis, as in NumPy: into a number of equal parts, or at a list of positions.
struct SplitAt {
  SplitAt(std::integral auto count) : equal_parts(static_cast<std::int64_t>(count)) {}
  SplitAt(std::initializer_list<Dim> list) : positions(list) {}
  template <class T>
  SplitAt(const std::vector<T>& list) : positions(list.begin(), list.end()) {}

  std::optional<std::int64_t> equal_parts;
  std::vector<Dim> positions;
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
