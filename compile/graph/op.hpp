// The ops of the graph. Each is a struct of plain settings, so that it can be compared, hashed and
// sent to workers as bytes. Each has up to three rules, which sit together in compile/ops:
//   infer     checks the inputs, and gives the results' types (see inference.hpp);
//   gradient  builds the backward pass out of more ops, so every device inherits it;
//   work      says what a device must do, once all extents are known (see ir/work.hpp).
// An op without `work` is either replaced by a pass, or has a kind of Step of its own.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "compile/graph/dim.hpp"
#include "compile/graph/placement.hpp"
#include "ir/work.hpp"
#include "tutti/ops.hpp"

namespace tutti::detail {

class Inference;
struct Backward;
struct ScanBody;
struct Sizes;
using Exprs = std::vector<Expr>;

// The largest group within which a lowered value is the same: the whole team, one worker, or just
// one micro-batch. A weight is at the team's level, and anything with rows at a micro-batch's.
// Levels are ordered from wide to narrow.
enum class Level : std::uint8_t { team, worker, micro_batch };

// Whether it makes one value of many, rather than joining them or picking one.
constexpr bool reduces(Reduce reduce) { return reduce != Reduce::gather && reduce != Reduce::none; }

// For a Reduce that `reduces`. An average is computed as a sum of weighted terms.
constexpr ReduceOp reduce_op_of(Reduce reduce) {
  switch (reduce) {
    case Reduce::prod: return ReduceOp::prod;
    case Reduce::max: return ReduceOp::max;
    case Reduce::min: return ReduceOp::min;
    default: return ReduceOp::sum;
  }
}

// Declares an op's name, its `infer` rule, and the settings that are serialised and compared.
#define TUTTI_OP(label, ...)                   \
  static constexpr const char* name = (label); \
  void infer(Inference& node) const;           \
  static auto fields([[maybe_unused]] auto& s) { return std::tie(__VA_ARGS__); }
#define TUTTI_GRADIENT Exprs gradient(const Backward& node) const;
#define TUTTI_WORK Work work(const Sizes& node) const;

namespace op {

// ---- Leaves ------------------------------------------------------------------------------------

struct Input {
  std::string label;
  DType dtype{};
  Dims dims;
  TUTTI_OP("input", s.label, s.dtype, s.dims)
};

struct Variable {
  std::string label;
  DType dtype{};
  Dims dims;
  TUTTI_OP("variable", s.label, s.dtype, s.dims)
};

// What the body of a scan is given: a carry, one step of a sequence, or a value from outside.
struct Parameter {
  std::string label;
  DType dtype{};
  Dims dims;
  Dim row_inner = 1;  // See RowLayout.
  TUTTI_OP("parameter", s.label, s.dtype, s.dims, s.row_inner)
};

struct Constant {
  Array value;
  TUTTI_OP("constant", s.value)
};

struct Fill {
  Number value;
  DType dtype{};
  Dims dims;
  bool sharded = false;
  TUTTI_OP("full", s.value, s.dtype, s.dims, s.sharded)
};

// The value of a Dim, as a scalar.
struct Extent {
  Dim dim = 0;
  DType dtype{};
  bool is_divisor = false;  // A mean divides by it, so the batch must not be empty.
  TUTTI_OP("extent", s.dim, s.dtype, s.is_divisor) TUTTI_WORK
};

// 0, 1, 2 and so on. Along rows it counts on from the rows before this micro-batch.
struct Iota {
  Dim count = 0;
  DType dtype{};
  work::RowsBefore rows_before = work::RowsBefore::none;
  TUTTI_OP("arange", s.count, s.dtype, s.rows_before) TUTTI_WORK
};

// Random numbers. Each depends on its position in the whole batch, and so not on the split.
struct Uniform {
  DType dtype{};
  Dims dims;
  Dim row_inner = 1;          // See RowLayout.
  std::uint32_t ordinal = 0;  // Numbers the function's random ops. Set by lowering.
  // At an expert, the rows of the whole batch. An operand then gives each row's position in those.
  Dim positions = 0;
  float threshold = 0;  // For bool: each is true if an f32 draw is at least this.
  // Whether a micro-batch's numbers are consecutive in those of the whole batch.
  bool is_consecutive() const {
    return positions == 0 && (rows_in(dims) == 0 || dims[0] == rows * row_inner);
  }
  TUTTI_OP("uniform", s.dtype, s.dims, s.row_inner, s.ordinal, s.positions, s.threshold) TUTTI_WORK
};

// ---- Element by element, and movement ----------------------------------------------------------

// Applies `fn` to each element. All operands have the same dims: broadcasting is an op of its own.
struct Map {
  Fn fn{};
  DType cast_to{};
  // Broadcasting moved an operand's rows to another axis, as in [rows, 1] - [rows]. That is nearly
  // always a forgotten squeeze. Only lowering reads this.
  bool pairs_rows_unasked = false;
  TUTTI_OP("map", s.fn, s.cast_to) TUTTI_GRADIENT
};

struct Identity {
  bool stops_gradient = false;
  std::string label{};  // The name that tutti::named gave.
  TUTTI_OP("identity", s.stops_gradient, s.label) TUTTI_GRADIENT
};

// Its operand, in a call in which `have` is at least `need`.
struct Require {
  Dim have = 0, need = 0;
  TUTTI_OP("require", s.have, s.need) TUTTI_GRADIENT
};

struct Reshape {
  Dims dims;
  TUTTI_OP("reshape", s.dims) TUTTI_GRADIENT
};

struct Broadcast {
  Dims dims;
  bool sharded = false;  // Only for an operand that is a scalar.
  TUTTI_OP("broadcast", s.dims, s.sharded) TUTTI_GRADIENT
};

struct Transpose {
  std::vector<int> permutation;
  TUTTI_OP("transpose", s.permutation) TUTTI_GRADIENT
};

struct Slice {
  int axis = 0;
  Dim begin = 0;  // From the end, if its factor is negative.
  std::int64_t step = 1;
  Dim length = 0;
  TUTTI_OP("slice", s.axis, s.begin, s.step, s.length) TUTTI_GRADIENT
};

struct Concat {
  int axis = 0;
  TUTTI_OP("concatenate", s.axis) TUTTI_GRADIENT TUTTI_WORK
};

// How a Fused op reads an input.
struct StridedLoad {
  // What a slice adds to the address. A negative `begin` counts from `extent`.
  struct Offset {
    Dim begin = 0, extent = 0, stride = 0;
  };
  int input = 0;
  bool is_dense = true;  // It reads the whole input, in order, and needs neither of these:
  Dims strides{};
  std::vector<Offset> offsets{};
  static auto fields(auto& s) { return std::tie(s.input, s.is_dense, s.strides, s.offsets); }
};

// See work::Elementwise::Draw.
struct FusedDraw {
  std::uint32_t ordinal = 0;
  Dim per_row = 0;
  static auto fields(auto& s) { return std::tie(s.ordinal, s.per_row); }
};

// Elementwise ops, views and reductions, as one loop over `dims`. It is a work::Elementwise whose
// extents and strides are still symbolic. Made by `fuse`.
struct Fused {
  using Load = StridedLoad;
  using Draw = FusedDraw;
  struct Apply {
    Fn fn;
    std::array<int, 3> arguments;
    static auto fields(auto& s) { return std::tie(s.fn, s.arguments); }
  };
  struct Reduce {
    ReduceOp op;
    int argument;
    static auto fields(auto& s) { return std::tie(s.op, s.argument); }
  };
  struct Value {
    DType dtype{};
    std::variant<Load, Number, Apply, Reduce, Draw> source;
    static auto fields(auto& s) { return std::tie(s.dtype, s.source); }
  };
  struct Output {
    int value = 0;
    Dims dims{};
    Dim least_inner = 1, most_inner = 1;  // See RowLayout.
    static auto fields(auto& s) { return std::tie(s.value, s.dims, s.least_inner, s.most_inner); }
  };
  using Form = work::Elementwise::Form;

  Dims dims{};
  Level level{};
  std::vector<Value> values{};
  std::vector<Output> outputs{};
  bool sharded = false;  // The loop covers only this rank's shard of `dims`.
  Form form = Form::plain;
  int first_reduced = 0, last_reduced = 0;  // The axes of `dims` that the form is about.
  int reduced_outputs = 0;
  bool f64_sums = false;
  int column_sums = 0;
  TUTTI_OP("elementwise", s.dims, s.level, s.values, s.outputs, s.sharded, s.form, s.first_reduced,
           s.last_reduced, s.reduced_outputs, s.f64_sums, s.column_sums)
  TUTTI_WORK
};

// ---- Along axes --------------------------------------------------------------------------------

struct Reduction {
  ReduceOp reduce_op{};
  std::vector<int> axes;  // Sorted. The result lacks them. split_reductions makes them adjacent.
  // Whose rows it runs over. A reduction over the team stays one op until gradients have been
  // made, so that a tie for the maximum is shared out as it would be on one device.
  Level scope = Level::micro_batch;
  bool may_be_empty = false;  // The maximum of nothing is then minus infinity, and no error.
  bool gives_f64 = false;     // See Elementwise::f64_sums. Only for a sum that will be fused.
  // Whether a device can do it as it is.
  bool is_simple() const {
    return scope == Level::micro_batch && axes.back() - axes.front() < std::ssize(axes);
  }
  TUTTI_OP("reduce", s.reduce_op, s.axes, s.scope, s.may_be_empty, s.gives_f64)
  TUTTI_GRADIENT TUTTI_WORK
};

struct Cumsum {
  int axis = 0;
  bool reverse = false;
  Level scope = Level::micro_batch;  // As for Reduction.
  TUTTI_OP("cumsum", s.axis, s.reverse, s.scope) TUTTI_GRADIENT TUTTI_WORK
};

struct TopIndices {
  int axis = 0;
  std::int64_t k = 1;
  bool largest = true;
  TUTTI_OP("top_indices", s.axis, s.k, s.largest) TUTTI_WORK
};

struct Argsort {
  int axis = 0;
  bool descending = false;
  TUTTI_OP("argsort", s.axis, s.descending) TUTTI_WORK
};

// (factors, terms) -> the states of a linear recurrence. See work::LinearScan.
struct LinearScan {
  int axis = 0;
  bool reverse = false;
  int initial = 0;
  TUTTI_OP("linear_scan", s.axis, s.reverse, s.initial) TUTTI_GRADIENT TUTTI_WORK
};

struct LogSoftmax {
  int axis = 0;
  TUTTI_OP("log_softmax", s.axis) TUTTI_GRADIENT TUTTI_WORK
};

// A batched matrix multiplication. Both operands have at least two axes, and the same leading ones.
// fuse_biases may add a third, which is added to each row.
struct Matmul {
  bool transpose_a = false;
  bool transpose_b = false;
  bool accumulate = false;  // Adds to its output. The scheduler sets this, to accumulate gradients.
  bool padded = false;      // See padded_matmul. Only `gradient` reads it.
  bool gives_f32 = false;   // From bf16 operands. Set by mix_precision.
  TUTTI_OP("matmul", s.transpose_a, s.transpose_b, s.accumulate, s.gives_f32)
  TUTTI_GRADIENT TUTTI_WORK
};

// Factorises each matrix of [..., n, n]. The second operand of a solve has the same leading axes.
struct LinearAlgebra {
  work::LinearAlgebra::Routine routine{};
  TUTTI_OP("linear_algebra", s.routine) TUTTI_GRADIENT TUTTI_WORK
};

// (table, indices): NumPy's take, or take_along_axis if `along`. `subject` starts the message for
// an index that is out of range: "'y' holds the label".
struct Take {
  int axis = 0;
  bool along = false;
  std::string subject;
  TUTTI_OP("take", s.axis, s.along, s.subject) TUTTI_GRADIENT TUTTI_WORK
};

// (values, indices): the transpose of `take`, into a table of `dims`. That starts as zeros or, once
// scatter_in_place has run, as a third operand, whose memory it takes.
struct ScatterAdd {
  Take take;
  Dims dims;
  TUTTI_OP("scatter_add", s.take, s.dims) TUTTI_GRADIENT WorkList work(const Sizes& node) const;
};

// ---- Images, channels-last, and sequences ------------------------------------------------------

// How a window moves along the height or the width. See work::WindowDim.
struct Window {
  std::int64_t taps = 1, stride = 1, padding = 0, dilation = 1;
  work::WindowDim between(std::int64_t in, std::int64_t out) const {
    return {in, out, taps, stride, padding, dilation};
  }
};

// In these two, `dims` are the result's.
struct Convolution {
  work::Convolution::Pass pass{};
  std::int64_t groups = 1;
  Window height, width;
  Dims dims;
  bool gives_f32 = false;  // As for Matmul.
  TUTTI_OP("convolution", s.pass, s.groups, s.height, s.width, s.dims, s.gives_f32)
  TUTTI_GRADIENT TUTTI_WORK
};

struct Pooling {
  work::Pooling::Pass pass{};
  Window height, width;
  Dims dims;
  bool fused_relu = false;  // It applies a relu first. Set by fuse_relu_into_pooling.
  TUTTI_OP("pooling", s.pass, s.height, s.width, s.dims, s.fused_relu) TUTTI_GRADIENT TUTTI_WORK
};

// A loop: (initial carries..., sequences..., values from outside...) -> (final carries..., outputs
// stacked by step...). See scan_body.hpp.
struct Scan {
  std::shared_ptr<const ScanBody> body;
  std::uintptr_t identity = 0;  // The body's address, by which two scans are compared.
  Dim length = 0;
  bool reverse = false;
  TUTTI_OP("scan", s.identity, s.length, s.reverse) TUTTI_GRADIENT
};

// (decomposition, kernel): one value, computed by plain ops and by an op with kernels of its own.
// Lowering keeps the kernel, unless the value is differentiated twice. Wherever else the node is
// met, it stands for the decomposition. Any further inputs are the user's own values that the
// kernel goes around. It is kept only if the decomposition alone uses those.
struct Composite {
  enum class OnGpus : std::uint8_t { always, in_bf16, never };
  OnGpus on_gpus = OnGpus::always;  // When the kernel runs there.
  TUTTI_OP("composite", s.on_gpus) TUTTI_GRADIENT
};

// The kernel of `attention`, and that of its gradient. See work::Attention for the operands.
struct Attention {
  work::Attention::Pass pass{};
  double scale = 1;
  bool causal = false;
  bool has_mask = false;
  double dropout = 0;
  // Set by draw_in_attention, to those of the op::Uniform that it replaces. `row_inner` is 0 if
  // that has no rows.
  std::int64_t ordinal = -1;
  Dim row_inner = 0;
  TUTTI_OP("attention", s.pass, s.scale, s.causal, s.has_mask, s.dropout, s.ordinal, s.row_inner)
  TUTTI_GRADIENT TUTTI_WORK
};

// An Attention for GPUs, made by use_flash_attention. The forward pass also gives the statistics of
// its softmax, and the gradient takes both results as its last operands. If `packed`, q, k and v
// lie side by side in one operand, [batch, positions, features], and their gradients in one result.
struct FlashAttention {
  Attention kernel;
  bool packed = false;
  std::int64_t heads = 1, groups = 1, depth = 1;
  TUTTI_OP("attention", s.kernel, s.packed, s.heads, s.groups, s.depth)
  WorkList work(const Sizes& node) const;
};

// The kernel for the cross entropy of a linear layer's logits, which it makes and uses a block of
// rows at a time: (x [n, depth], weights, labels [n], 0 to classes - 1, bias?, the losses'
// gradient?) -> (losses [n], the `gradients` that are set). The last operand is there if any is.
// x and the weights are f32 or bf16, and the rest f32. A negative label is ignored.
struct LinearCrossEntropy {
  enum Operand : std::uint8_t { x, weights, bias };
  bool has_gradients() const { return gradients != std::array<bool, 3>{}; }
  int result_for(Operand operand) const;  // The index of its gradient.

  bool transposed = false;  // The weights are [classes, depth].
  bool has_bias = false;
  std::array<bool, 3> gradients{};  // By Operand.
  std::int64_t block = 512;
  bool gives_f32 = false, accumulate = false;  // As for Matmul, of the weights' gradient.
  TUTTI_OP("linear_cross_entropy", s.transposed, s.has_bias, s.gradients, s.block, s.gives_f32,
           s.accumulate)
  TUTTI_GRADIENT WorkList work(const Sizes& node) const;
};

// An RNN or LSTM over all time steps:
// (inputs, weights, weights transposed) -> (states, what is saved for the gradient, scratch).
struct Recurrence {
  Cell cell{};
  TUTTI_OP("recurrence", s.cell) TUTTI_GRADIENT WorkList work(const Sizes& node) const;
};

// (the states' gradient, weights, states, what was saved, the states with padding zeroed)
//   -> (the inputs' gradient, the weights' gradient, scratch).
struct RecurrenceGradient {
  Cell cell{};
  TUTTI_OP("recurrence_gradient", s.cell) WorkList work(const Sizes& node) const;
};

// A call of the C++ that the user registered with tutti::kernel.
struct UserKernel {
  int id = 0;
  std::vector<DType> dtypes;
  std::vector<Dims> dims;
  std::uint32_t ordinal = 0;  // Tells two equal calls apart: a kernel may keep state.
  Level scope =
      Level::micro_batch;  // Whose rows it was lowered for. Only `differentiate` reads it.
  std::shared_ptr<const std::string> payload{};  // It may be null. One id always has the same.
  TUTTI_OP("kernel", s.id, s.dtypes, s.dims, s.ordinal) TUTTI_GRADIENT
};

// ---- The all-to-all ----------------------------------------------------------------------------

// Plans an all-to-all. Its input, i64[n, k], lists the k experts that each of n rows goes to.
struct Route {
  enum Result : std::uint8_t {
    order,       // i64[n k]: the entries, sorted by expert. Those that go nowhere come last.
    back,        // The inverse permutation.
    counts,      // i64[replicas * experts]. Dispatch and Retrieve read it, so they run later.
    first_mask,  // From here on a bool for each expert: which of its rows are not padding.
  };
  Symbol route{};  // See Expert::route.
  int experts = 1;
  TUTTI_OP("route", s.route, s.experts)
};

// (counts, [n k, ...]) -> the rows of each expert. lower_all_to_all sorts the operand by `order`.
struct Dispatch {
  Route to;
  TUTTI_OP("dispatch", s.to) TUTTI_GRADIENT
};

// (counts, the rows of each expert...) -> [n k, ...]: the transpose of Dispatch.
struct Retrieve {
  Route from;
  TUTTI_OP("retrieve", s.from) TUTTI_GRADIENT
};

// ---- The public functions of these names. Lowering replaces them. ------------------------------

struct EndStage {
  TUTTI_OP("end_stage")
};

struct Global {
  TUTTI_OP("global")
};

struct PerPiece {
  TUTTI_OP("per_piece")
};

struct Combine {
  Reduce reduce{};
  Scope scope{};
  TUTTI_OP("combine", s.reduce, s.scope)
};

// (scalar, values...), with one result for each value.
struct Grad {
  std::vector<bool> reached{};  // By value: whether the scalar depends on it, before any givens.
  TUTTI_OP("grad")
};

// (scalar, value) -> a bool: whether the scalar depends on the value, once givens are in place.
struct Reaches {
  TUTTI_OP("reaches")
};

// ---- What passes add ---------------------------------------------------------------------------

// A lowered combine: an all-reduce or all-gather over the micro-batches of `scope`. It is never an
// average, and it gathers only along the first axis.
struct Collective {
  Reduce reduce{};
  Level scope{};
  // Who contributes a term: each micro-batch that has rows, each worker that has rows, or (for
  // Level::team) every worker.
  Level per = Level::micro_batch;
  bool by_rows = false;         // What it gathers has rows, so the parts differ in length.
  bool reduce_scatter = false;  // Each rank reads only its shard of the result: a reduce-scatter.
  TUTTI_OP("collective", s.reduce, s.scope, s.per, s.by_rows, s.reduce_scatter) TUTTI_GRADIENT
};

// Its operand, sent from the ranks of `from` to those of its own placement.
struct Transfer {
  Placement from;
  TUTTI_OP("transfer", s.from)
};

// Its operand, flattened and sharded. Nothing is copied.
struct Shard {
  TUTTI_OP("shard")
};

// (table, sorted indices, rows): the table, with the rows at those indices replaced. Of equal
// indices the first counts. It is only ever an update, and one that is made in place.
struct ReplaceRows {
  TUTTI_OP("replace_rows")
};

}  // namespace op

#undef TUTTI_OP
#undef TUTTI_GRADIENT
#undef TUTTI_WORK

using Op =
    std::variant<op::Input, op::Variable, op::Constant, op::Fill, op::Extent, op::Iota, op::Uniform,
                 op::Map, op::Identity, op::Reshape, op::Broadcast, op::Transpose, op::Slice,
                 op::Concat, op::Fused, op::Reduction, op::Cumsum, op::TopIndices, op::Argsort,
                 op::LinearScan, op::LogSoftmax, op::Matmul, op::Take, op::ScatterAdd,
                 op::Convolution, op::Pooling, op::Recurrence, op::RecurrenceGradient,
                 op::UserKernel, op::Route, op::Dispatch, op::Retrieve, op::EndStage, op::Global,
                 op::PerPiece, op::Combine, op::Grad, op::Reaches, op::Collective, op::Transfer,
                 op::Shard, op::LinearAlgebra, op::Parameter, op::Scan, op::Composite, op::Require,
                 op::ReplaceRows, op::Attention, op::FlashAttention, op::LinearCrossEntropy>;

// The one axis along which the op works, if it has such a setting.
std::optional<int> axis_of(const Op& op);
const op::Route& route_in(const Op& op);  // For a Route, a Dispatch or a Retrieve.

// What an op's `work` rule is given: the shapes of its inputs and results on this rank.
struct Sizes {
  struct Value {
    DType dtype;
    Shape shape;
  };
  std::vector<Value> in, out;
  const Extents& extents;
  const std::string& label;  // The op and the line that built it.
};

std::variant<Work, WorkList> work_of(const Op& op, const Sizes& sizes);

}  // namespace tutti::detail
