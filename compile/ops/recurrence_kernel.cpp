// The kernel for an RNN or an LSTM from a state of zeros. It is one op, whose work is a list of one
// matmul and one cell for each step. recurrence.cpp has its decomposition.
//
// Every per-step buffer is made of planes of [N, H]. An LSTM keeps five for its gradient: four hold
// its gates, as work::LstmCell lays them out, and the last its cell state c.
#include <map>

#include "compile/ops/build.hpp"
#include "compile/ops/program_builder.hpp"

namespace tutti::detail {
namespace {

using Part = WorkList::Part;

constexpr int kept_planes = 5;

// The kinds of call. A cell's work differs at the first step and at the last.
enum CallKind : int { step_matmul, weight_matmul, cell_work };
int cell_kind(bool first, bool last) { return cell_work + (first ? 1 : 0) + (last ? 2 : 0); }

class Loop {
 public:
  Loop(Cell cell, const Sizes::Value& states)
      : dtype(states.dtype),
        steps(element_count(states.shape) == 0 ? 0 : states.shape[0]),
        batch(states.shape[1]),
        width(states.shape[2]),
        gates(gates_of(cell)) {}

  Part plane(int buffer, std::int64_t index) const {
    return {buffer, static_cast<std::size_t>(index * batch * width) * size_of(dtype)};
  }
  Part gates_in(int kept, std::int64_t t) const { return plane(kept, t * kept_planes); }
  // Before the first step there is none, and what this gives is not read.
  Part c_in(int kept, std::int64_t t) const { return plane(kept, t < 0 ? 0 : t * kept_planes + 4); }

  ProgramBuilder program() const { return {dtype, {batch * width}}; }
  work::LstmCell lstm(work::LstmCell::Pass pass, bool first, bool last) const {
    return {pass, dtype, batch, width, first, last};
  }
  work::Matmul matmul(std::int64_t m, std::int64_t k, std::int64_t n, bool transpose_a,
                      bool transpose_b) const {
    return {dtype, 1, m, k, n, transpose_a, transpose_b};
  }

  // Calls with one `kind` have the same work, which is prepared once.
  void call(int kind, const Work& work, std::vector<Part> buffers) {
    const auto [entry, is_new] = kinds_.emplace(kind, static_cast<int>(list.works.size()));
    if (is_new) list.works.push_back(work);
    list.calls.push_back({entry->second, std::move(buffers)});
  }

  const DType dtype;
  const std::int64_t steps, batch, width;
  const int gates;
  WorkList list;

 private:
  std::map<int, int> kinds_;
};

// The states, made safe to multiply into the weights' gradient. In the padding after a sequence's
// end a state may overflow or become NaN. Its gradient is zero there, but zero times NaN is NaN, so
// such states are replaced by zeros.
Expr as_factors(Cell cell, const Expr& states, const Expr& d_states) {
  // A bounded cell passes a NaN on to the gradient by itself, wherever that is not zero.
  if (cell != Cell::relu) return where(isnan(states), 0, states);
  const Expr used = sum(abs(d_states), 2, true);
  return where(equal(make(op::Cumsum{0, true}, {used}), 0), 0, states);
}

}  // namespace

void op::Recurrence::infer(Inference& node) const {
  const Dims& dims = node.in(0).dims();
  const Dim width = node.in(1).dims()[1];
  const DType dtype = node.in(0).dtype();
  node.unify(dims[2], node.in(1).dims()[0]);
  node.unify(dims[2], width * gates_of(cell));
  for (const Dim extent : {dims[0], dims[2], width}) node.works_along(extent);
  node.result(dtype, {dims[0], dims[1], width});
  node.result(dtype, {dims[0], cell == Cell::lstm ? kept_planes : 0, dims[1], width});
  node.result(dtype, {dims[1], dims[2]});
}

Exprs op::Recurrence::gradient(const Backward& node) const {
  const Exprs results = make_all(
      RecurrenceGradient{cell},
      {node.dy(), node.in[1], node.y(), node.out[1], as_factors(cell, node.y(), node.dy())});
  return {results[0], results[1], Expr()};
}

WorkList op::Recurrence::work(const Sizes& node) const {
  enum Buffer : int { inputs, weights, transposed_weights, states, kept, scratch };
  Loop loop(cell, node.out[0]);
  for (std::int64_t t = 0; t < loop.steps; ++t) {
    const Part given = loop.plane(inputs, t * loop.gates);
    const Part recurrent{scratch, 0};
    const Part h = loop.plane(states, t);
    if (t > 0) {
      loop.call(step_matmul,
                loop.matmul(loop.batch, loop.width, loop.gates * loop.width, false, false),
                {loop.plane(states, t - 1), {transposed_weights, 0}, recurrent});
    }
    if (cell == Cell::lstm) {
      loop.call(cell_kind(t == 0, false), loop.lstm(work::LstmCell::Pass::forward, t == 0, false),
                {given, recurrent, loop.c_in(kept, t - 1), loop.gates_in(kept, t),
                 loop.c_in(kept, t), h});
    } else {
      ProgramBuilder p = loop.program();
      p.store(p(cell == Cell::tanh ? Fn::tanh : Fn::relu, p.load_sum(given, recurrent, t == 0)), h);
      loop.call(cell_kind(t == 0, false), p.work, p.buffers);
    }
  }
  return std::move(loop.list);
}

void op::RecurrenceGradient::infer(Inference& node) const {
  const Dims& dims = node.in(0).dims();
  const Dims& weights = node.in(1).dims();
  node.result(node.in(0).dtype(), {dims[0], dims[1], weights[0]});
  node.result(node.in(0).dtype(), weights);
  node.result(node.in(0).dtype(), {cell == Cell::lstm ? 3 : 1, dims[1], dims[2]});
  node.contracts_rows();
}

WorkList op::RecurrenceGradient::work(const Sizes& node) const {
  enum Buffer : int { d_states, weights, states, kept, factors, d_inputs, d_weights, scratch };
  // The planes of scratch: what flows back into h, and into c (two in turn).
  enum Plane : int { carried_h = 0, carried_c = 1 };
  Loop loop(cell, node.in[0]);
  const std::int64_t z_width = loop.gates * loop.width;
  const Part dh_later = loop.plane(scratch, carried_h);
  for (std::int64_t t = loop.steps - 1; t >= 0; --t) {
    const bool last = t == loop.steps - 1;
    const Part dz = loop.plane(d_inputs, t * loop.gates);
    if (cell == Cell::lstm) {
      loop.call(cell_kind(t == 0, last), loop.lstm(work::LstmCell::Pass::gradient, t == 0, last),
                {loop.plane(d_states, t), dh_later, loop.plane(scratch, carried_c + (t + 1) % 2),
                 loop.gates_in(kept, t), loop.c_in(kept, t), loop.c_in(kept, t - 1), dz,
                 loop.plane(scratch, carried_c + t % 2)});
    } else {
      ProgramBuilder p = loop.program();
      const int dh = p.load_sum(loop.plane(d_states, t), dh_later, last);
      const int h = p.load(loop.plane(states, t));
      const int zero = p.number(0);
      if (cell == Cell::tanh) {  // No gradient stays none, even for a state that is NaN.
        const int slope = p(Fn::sub, p.number(1), p(Fn::mul, h, h));
        p.store(p(Fn::where, p(Fn::equal, dh, zero), zero, p(Fn::mul, dh, slope)), dz);
      } else {
        p.store(p(Fn::where, p(Fn::less, zero, h), dh, zero), dz);
      }
      loop.call(cell_kind(false, last), p.work, p.buffers);
    }
    if (t > 0) {
      loop.call(step_matmul, loop.matmul(loop.batch, z_width, loop.width, false, false),
                {dz, {weights, 0}, dh_later});
    }
  }
  // One matmul serves all steps: each z but the first against the state before it.
  const std::int64_t pairs = std::max<std::int64_t>(loop.steps - 1, 0) * loop.batch;
  loop.call(weight_matmul, loop.matmul(z_width, pairs, loop.width, true, false),
            {loop.plane(d_inputs, pairs > 0 ? loop.gates : 0), {factors, 0}, {d_weights, 0}});
  return std::move(loop.list);
}

}  // namespace tutti::detail
