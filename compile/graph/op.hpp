// The ops of the graph, as plain data. Each has up to three rules, which sit together in ops/:
//   infer     its result's type, and what it does along `rows`;
//   gradient  more graph, so every device inherits it;
//   work      what a device must do, once the extents are known.
// An op without `work` is replaced by a pass, or is a step of the schedule in its own right.
#pragma once

#include <cstdint>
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
struct Sizes;
using Exprs = std::vector<Expr>;

// Among whom a value is the same. Values per row count as per micro-batch.
enum class Level : std::uint8_t { team, worker, micro_batch };

constexpr bool reduces(Reduce reduce) { return reduce != Reduce::gather && reduce != Reduce::none; }

// For a Reduce that folds. An average is a sum.
constexpr ReduceOp reduce_op_of(Reduce reduce) {
  switch (reduce) {
    case Reduce::prod: return ReduceOp::prod;
    case Reduce::max: return ReduceOp::max;
    case Reduce::min: return ReduceOp::min;
    default: return ReduceOp::sum;
  }
}

#define TUTTI_OP(label, ...)                   \
  static constexpr const char* name = (label); \
  void infer(Inference& node) const;           \
  static auto fields([[maybe_unused]] auto& s) { return std::tie(__VA_ARGS__); }
#define TUTTI_GRADIENT Exprs gradient(const Backward& node) const;
#define TUTTI_WORK Work work(const Sizes& node) const;

namespace op {

// ---- Leaves ------------------------------------------------------------------------------------

struct Input {
  std::string title;
  DType dtype{};
  Dims dims;
  TUTTI_OP("input", s.title, s.dtype, s.dims)
};

struct Variable {
  std::string title;
  DType dtype{};
  Dims dims;
  TUTTI_OP("variable", s.title, s.dtype, s.dims)
};

struct Constant {
  Array value;
  TUTTI_OP("constant", s.value)
};

struct Fill {
  Number value;
  DType dtype{};
  Dims dims;
  TUTTI_OP("full", s.value, s.dtype, s.dims)
};

struct Extent {
  Dim dim = 0;
  DType dtype{};
  bool is_divisor = false;  // Of a mean, which over the team needs a batch that is not empty.
  TUTTI_OP("extent", s.dim, s.dtype, s.is_divisor) TUTTI_WORK
};

struct Iota {
  Dim count = 0;
  DType dtype{};
  work::RowsBefore rows_before = work::RowsBefore::none;
  TUTTI_OP("arange", s.count, s.dtype, s.rows_before) TUTTI_WORK
};

struct Uniform {
  DType dtype{};
  Dims dims;
  Dim row_inner = 1;  // See RowLayout.
  std::uint32_t ordinal = 0;
  Dim positions = 0;  // For routed rows, whose operand says which of this many each has.
  TUTTI_OP("uniform", s.dtype, s.dims, s.row_inner, s.ordinal, s.positions) TUTTI_WORK
};

// ---- Element by element, and movement ----------------------------------------------------------

// All operands have the same dims: broadcasting is an op of its own.
struct Map {
  Fn fn{};
  DType cast_to{};
  TUTTI_OP("map", s.fn, s.cast_to) TUTTI_GRADIENT
};

struct Identity {
  bool stops_gradient = false;
  TUTTI_OP("identity", s.stops_gradient) TUTTI_GRADIENT
};

struct Reshape {
  Dims dims;
  TUTTI_OP("reshape", s.dims) TUTTI_GRADIENT
};

struct Broadcast {
  Dims dims;
  TUTTI_OP("broadcast", s.dims) TUTTI_GRADIENT
};

struct Transpose {
  std::vector<int> permutation;
  TUTTI_OP("transpose", s.permutation) TUTTI_GRADIENT
};

struct Slice {
  int axis = 0;
  std::int64_t begin = 0;  // From the end, if negative.
  std::int64_t step = 1;
  Dim length = 0;
  TUTTI_OP("slice", s.axis, s.begin, s.step, s.length) TUTTI_GRADIENT
};

struct Concat {
  int axis = 0;
  TUTTI_OP("concatenate", s.axis) TUTTI_GRADIENT TUTTI_WORK
};

// What fusion makes of Map, Fill, Broadcast, Transpose and Slice.
struct Fused {
  using View = std::variant<std::monostate, Broadcast, Transpose, Slice>;
  struct Load {
    int input;
    View view;
    static auto fields(auto& s) { return std::tie(s.input, s.view); }
  };
  struct Apply {
    Fn fn;
    std::array<int, 3> arguments;
    static auto fields(auto& s) { return std::tie(s.fn, s.arguments); }
  };
  struct Value {
    DType dtype{};
    std::variant<Load, Number, Apply> source;
    static auto fields(auto& s) { return std::tie(s.dtype, s.source); }
  };

  Dims dims;
  Level level{};
  std::vector<Value> values;
  std::vector<int> outputs;
  int summed_axes = 0;  // If any, the last output is a sum over so many leading axes.
  TUTTI_OP("elementwise", s.dims, s.level, s.values, s.outputs, s.summed_axes) TUTTI_WORK
};

// ---- Along axes --------------------------------------------------------------------------------

struct Reduction {
  ReduceOp reduce_op{};
  std::vector<int> axes;  // Sorted; they are dropped. Adjacent, by the time of `work`.
  // Whose rows it runs over. It stays one op until gradients are made, so that a tie for the
  // maximum is shared out as on one device.
  Level scope = Level::micro_batch;
  TUTTI_OP("reduce", s.reduce_op, s.axes, s.scope) TUTTI_GRADIENT TUTTI_WORK
};

struct Scan {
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

struct LogSoftmax {
  int axis = 0;
  TUTTI_OP("log_softmax", s.axis) TUTTI_GRADIENT TUTTI_WORK
};

// Both operands have at least two axes, and the same leading ones.
struct Matmul {
  bool transpose_a = false;
  bool transpose_b = false;
  bool adds = false;  // Set only in a schedule, where the output is a total over the micro-batches.
  bool padded = false;  // See padded_matmul. Only `gradient` reads it.
  TUTTI_OP("matmul", s.transpose_a, s.transpose_b, s.adds) TUTTI_GRADIENT TUTTI_WORK
};

// (table, indices). `subject` starts the message for a bad index: "'y' holds the label".
struct Take {
  int axis = 0;
  bool along = false;
  std::string subject;
  TUTTI_OP("take", s.axis, s.along, s.subject) TUTTI_GRADIENT TUTTI_WORK
};

// (values, indices): the transpose of `take`, into a table of `dims`.
struct ScatterAdd {
  Take take;
  Dims dims;
  TUTTI_OP("scatter_add", s.take, s.dims) TUTTI_GRADIENT TUTTI_WORK
};

// ---- Images, channels-last, and sequences ------------------------------------------------------

struct Convolution {
  work::Convolution::Pass pass{};
  std::int64_t channels = 0, filters = 0, groups = 1;
  work::Sliding height{}, width{};
  TUTTI_OP("convolution", s.pass, s.channels, s.filters, s.groups, s.height, s.width)
  TUTTI_GRADIENT TUTTI_WORK
};

struct Pooling {
  work::Pooling::Pass pass{};
  work::Sliding height{}, width{};
  bool rectified = false;  // Set only after gradients have been expanded.
  TUTTI_OP("pooling", s.pass, s.height, s.width, s.rectified) TUTTI_GRADIENT TUTTI_WORK
};

// (inputs, weights, weights transposed) -> (states, what the gradient needs, scratch).
struct Recurrence {
  Cell cell{};
  TUTTI_OP("recurrence", s.cell) TUTTI_GRADIENT Composite work(const Sizes& node) const;
};

// (the states' gradient, weights, states, what was kept, the states as factors of the weights'
// gradient) -> (two gradients, scratch).
struct RecurrenceGradient {
  Cell cell{};
  TUTTI_OP("recurrence_gradient", s.cell) Composite work(const Sizes& node) const;
};

struct UserKernel {
  int id = 0;
  std::vector<DType> dtypes;
  std::vector<Dims> dims;
  std::uint32_t ordinal = 0;  // Tells two equal calls apart: a kernel may keep state.
  TUTTI_OP("kernel", s.id, s.dtypes, s.dims, s.ordinal) TUTTI_GRADIENT
};

// ---- The all-to-all ----------------------------------------------------------------------------

// From i64[n, k], the places that each row goes to, to the results named here.
struct Route {
  enum Result : std::uint8_t {
    order,       // i64[n k]: the entries, sorted by place. Those that go nowhere come last.
    back,        // The inverse of that.
    counts,      // i64[replicas, places]. The other two ops take it, which ties them to this one.
    first_mask,  // bool, one for each place: which of its rows are not padding.
  };
  Symbol route{};
  int places = 1;
  TUTTI_OP("route", s.route, s.places)
};

// (counts, [n k, ...]) -> the rows at each place. After route_rows the operand is in `order`.
struct Dispatch {
  Route to;
  TUTTI_OP("dispatch", s.to) TUTTI_GRADIENT
};

// (counts, the rows at each place...) -> [n k, ...]: the transpose of Dispatch.
struct Retrieve {
  Route from;
  TUTTI_OP("retrieve", s.from) TUTTI_GRADIENT
};

// ---- What the user says about micro-batches and stages. Lowering replaces these.
// ----------------------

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

// A lowered combine: never `avg`, and gathering only along the first axis.
struct Collective {
  Reduce reduce{};
  Level scope{};
  // Who gives one term: each micro-batch that has rows, each such worker, or every worker of the
  // team.
  Level per = Level::micro_batch;
  bool by_rows = false;    // What it gathers has rows, so the parts differ in length.
  bool only_part = false;  // A rank reads only its Shard of the result.
  TUTTI_OP("collect", s.reduce, s.scope, s.per, s.by_rows, s.only_part) TUTTI_GRADIENT
};

// Its operand, on the ranks of another site.
struct Move {
  Placement from;
  TUTTI_OP("move", s.from)
};

// This rank's share of the elements, in place. See Name::part.
struct Shard {
  TUTTI_OP("own_part")
};

}  // namespace op

#undef TUTTI_OP
#undef TUTTI_GRADIENT
#undef TUTTI_WORK

using Op =
    std::variant<op::Input, op::Variable, op::Constant, op::Fill, op::Extent, op::Iota, op::Uniform,
                 op::Map, op::Identity, op::Reshape, op::Broadcast, op::Transpose, op::Slice,
                 op::Concat, op::Fused, op::Reduction, op::Scan, op::TopIndices, op::LogSoftmax,
                 op::Matmul, op::Take, op::ScatterAdd, op::Convolution, op::Pooling, op::Recurrence,
                 op::RecurrenceGradient, op::UserKernel, op::Route, op::Dispatch, op::Retrieve,
                 op::EndStage, op::Global, op::PerPiece, op::Combine, op::Grad, op::Reaches,
                 op::Collective, op::Move, op::Shard>;

const op::Route& route_in(const Op& op);  // Of one of the three ops of the all-to-all.

// What `work` sees of an op.
struct Sizes {
  struct Value {
    DType dtype;
    Shape shape;
  };
  std::vector<Value> in, out;
  const Extents& extents;
  const std::string& label;  // The op and the line that built it.
};

std::variant<Work, Composite> work_of(const Op& op, const Sizes& sizes);

}  // namespace tutti::detail
