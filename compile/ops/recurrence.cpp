// Recurrent layers. The number of steps may be a name, so the loop over them cannot be graph: it is
// a Composite of one product and one elementwise program for each step.
//
// Every per-step buffer is made of planes of [N, H]. An LSTM keeps five for its gradient: its gates
// i, f, g and o after their activations, and its cell state c.
#include <map>

#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

using Part = Composite::Part;

constexpr int kept_planes = 5;
constexpr int gates_of(Cell cell) { return cell == Cell::lstm ? 4 : 1; }

// Builds an elementwise program over [N, H], with its buffers.
class Program {
 public:
  Program(DType dtype, std::int64_t batch, std::int64_t width)
      : dtype_(dtype), work_{{batch, width}, 0, {}, {}} {}

  // Block `gate` of a buffer whose rows are `gates` blocks of H wide.
  int load(Part part, int gate = 0, int gates = 1) {
    const std::int64_t width = work_.shape[1];
    inputs_.push_back(part);
    return add(dtype_, work::Elementwise::Load{work_.inputs++, gate * width, {gates * width, 1}});
  }
  int number(double value) { return add(dtype_, Number(value)); }
  int operator()(Fn fn, int a, int b = 0, int c = 0) {
    return add(info(fn).gives_bool ? DType::boolean : dtype_,
               work::Elementwise::Apply{fn, {a, b, c}});
  }
  int times(int a, int b) { return (*this)(Fn::mul, a, b); }
  // `d` times the derivative of the activation whose value is `y`.
  int through_tanh(int d, int y) { return times(d, one_less(times(y, y))); }
  int through_sigmoid(int d, int y) { return times(d, times(y, one_less(y))); }

  void store(int value, Part part) {
    work_.outputs.push_back(value);
    outputs_.push_back(part);
  }

  const work::Elementwise& work() const { return work_; }
  std::vector<Part> buffers() const {
    std::vector<Part> all = inputs_;
    all.insert(all.end(), outputs_.begin(), outputs_.end());
    return all;
  }

 private:
  int one_less(int value) { return (*this)(Fn::sub, number(1), value); }
  int add(DType dtype, decltype(work::Elementwise::Value::source) source) {
    work_.values.push_back({dtype, std::move(source)});
    return static_cast<int>(work_.values.size()) - 1;
  }

  DType dtype_;
  work::Elementwise work_;
  std::vector<Part> inputs_, outputs_;
};

class Loop {
 public:
  Loop(Cell cell, const Sizes::Value& states)
      : dtype(states.dtype),
        steps(states.shape[0]),
        batch(states.shape[1]),
        width(states.shape[2]),
        gates(gates_of(cell)) {}

  Part plane(int buffer, std::int64_t index) const {
    return {buffer, static_cast<std::size_t>(index * batch * width) * size_of(dtype)};
  }
  Program program() const { return {dtype, batch, width}; }
  work::Matmul product(std::int64_t m, std::int64_t k, std::int64_t n, bool transpose_a,
                       bool transpose_b) const {
    return {dtype, 1, m, k, n, transpose_a, transpose_b};
  }

  // Calls with one `kind` have the same work, which is prepared once.
  void call(int kind, const Work& work, std::vector<Part> buffers) {
    const auto [entry, is_new] = kinds_.emplace(kind, static_cast<int>(composite.works.size()));
    if (is_new) composite.works.push_back(work);
    composite.calls.push_back({entry->second, std::move(buffers)});
  }

  const DType dtype;
  const std::int64_t steps, batch, width;
  const int gates;
  Composite composite;

 private:
  std::map<int, int> kinds_;
};

// The kinds of call. A cell's program differs at the first step and at the last.
enum CallKind : int { step_product, join_gates, weight_product, cell_program };
int cell_kind(bool first, bool last) { return cell_program + (first ? 1 : 0) + (last ? 2 : 0); }

}  // namespace

void op::Recurrence::infer(Inference& node) const {
  const Dims& dims = node.in(0).dims();
  const Dim width = node.in(1).dims()[1];
  const DType dtype = node.in(0).dtype();
  if (!node.unify(dims[2], node.in(1).dims()[0]) || !node.unify(dims[2], width * gates_of(cell))) {
    refuse("the inputs ", describe(node.in(0)), " and the weights ", describe(node.in(1)),
           " must be [steps, N, Z] and [Z, H], where Z is ", cell == Cell::lstm ? "4 H" : "H");
  }
  for (const Dim extent : {dims[0], dims[2], width}) node.works_along(extent);
  node.result(dtype, {dims[0], dims[1], width});
  node.result(dtype, {dims[0], cell == Cell::lstm ? kept_planes : 0, dims[1], width});
  node.result(dtype, {dims[1], dims[2]});
}

Exprs op::Recurrence::gradient(const Backward& node) const {
  const Exprs results =
      make_all(RecurrenceGradient{cell}, {node.dy(), node.in[1], node.out[0], node.out[1]});
  return {results[0], results[1]};
}

Composite op::Recurrence::work(const Sizes& node) const {
  enum Buffer : int { inputs, weights, states, kept, scratch };
  Loop loop(cell, node.out[0]);
  for (std::int64_t t = 0; t < loop.steps; ++t) {
    if (t > 0) {
      loop.call(step_product,
                loop.product(loop.batch, loop.width, loop.gates * loop.width, false, true),
                {loop.plane(states, t - 1), {weights, 0}, {scratch, 0}});
    }
    Program p = loop.program();
    const auto activated = [&](Fn fn, int gate) {
      const int given = p.load(loop.plane(inputs, t * loop.gates), gate, loop.gates);
      return p(fn, t == 0 ? given : p(Fn::add, given, p.load({scratch, 0}, gate, loop.gates)));
    };
    if (cell == Cell::lstm) {
      std::array<int, kept_planes> values{activated(Fn::sigmoid, 0), activated(Fn::sigmoid, 1),
                                          activated(Fn::tanh, 2), activated(Fn::sigmoid, 3)};
      auto& [i, f, g, o, c] = values;
      c = p.times(i, g);
      if (t > 0) c = p(Fn::add, c, p.times(f, p.load(loop.plane(kept, t * kept_planes - 1))));
      for (int plane = 0; plane < kept_planes; ++plane)
        p.store(values[plane], loop.plane(kept, t * kept_planes + plane));
      p.store(p.times(o, p(Fn::tanh, c)), loop.plane(states, t));
    } else {
      p.store(activated(cell == Cell::tanh ? Fn::tanh : Fn::relu, 0), loop.plane(states, t));
    }
    loop.call(cell_kind(t == 0, false), p.work(), p.buffers());
  }
  return std::move(loop.composite);
}

void op::RecurrenceGradient::infer(Inference& node) const {
  const Dims& dims = node.in(0).dims();
  const Dims& weights = node.in(1).dims();
  node.result(node.in(0).dtype(), {dims[0], dims[1], weights[0]});
  node.result(node.in(0).dtype(), weights);
  node.result(node.in(0).dtype(), {cell == Cell::lstm ? 7 : 1, dims[1], dims[2]});
  node.contracts_rows();
}

Composite op::RecurrenceGradient::work(const Sizes& node) const {
  enum Buffer : int { d_states, weights, states, kept, d_inputs, d_weights, scratch };
  // The planes of scratch: what flows back into h, into c (two in turn), and the four gates.
  enum Plane : int { carried_h = 0, carried_c = 1, d_gates = 3 };
  Loop loop(cell, node.in[0]);
  const std::int64_t z_width = loop.gates * loop.width;
  for (std::int64_t t = loop.steps - 1; t >= 0; --t) {
    const bool last = t == loop.steps - 1;
    const Part dz = loop.plane(d_inputs, t * loop.gates);
    Program p = loop.program();
    const auto plus_carried = [&](int value, std::int64_t plane) {
      return last ? value : p(Fn::add, value, p.load(loop.plane(scratch, plane)));
    };
    const int dh = plus_carried(p.load(loop.plane(d_states, t)), carried_h);
    std::vector<Part> gate_planes;
    if (cell == Cell::lstm) {
      const auto saved = [&](int plane) {
        return p.load(loop.plane(kept, t * kept_planes + plane));
      };
      const auto [i, f, g, o, c] = std::array{saved(0), saved(1), saved(2), saved(3), saved(4)};
      const int squashed = p(Fn::tanh, c);
      const int dc =
          plus_carried(p.through_tanh(p.times(dh, o), squashed), carried_c + (t + 1) % 2);
      const int df = t == 0 ? p.number(0) : p.through_sigmoid(p.times(dc, saved(-1)), f);
      for (const int value :
           {p.through_sigmoid(p.times(dc, g), i), df, p.through_tanh(p.times(dc, i), g),
            p.through_sigmoid(p.times(dh, squashed), o)}) {
        gate_planes.push_back(loop.plane(scratch, d_gates + std::ssize(gate_planes)));
        p.store(value, gate_planes.back());
      }
      p.store(p.times(dc, f), loop.plane(scratch, carried_c + t % 2));
    } else if (const int h = p.load(loop.plane(states, t)); cell == Cell::tanh) {
      p.store(p.through_tanh(dh, h), dz);
    } else {
      const int zero = p.number(0);
      p.store(p(Fn::where, p(Fn::less, zero, h), dh, zero), dz);
    }
    loop.call(cell_kind(t == 0, last), p.work(), p.buffers());
    if (cell == Cell::lstm) {
      gate_planes.push_back(dz);
      loop.call(join_gates, work::Concat{loop.dtype, loop.batch, Shape(4, loop.width)},
                std::move(gate_planes));
    }
    if (t > 0) {
      loop.call(step_product, loop.product(loop.batch, z_width, loop.width, false, false),
                {dz, {weights, 0}, loop.plane(scratch, carried_h)});
    }
  }
  // One product for all steps: each z but the first against the state before it.
  const std::int64_t pairs = std::max<std::int64_t>(loop.steps - 1, 0) * loop.batch;
  loop.call(weight_product, loop.product(z_width, pairs, loop.width, true, false),
            {loop.plane(d_inputs, pairs > 0 ? loop.gates : 0), {states, 0}, {d_weights, 0}});
  return std::move(loop.composite);
}

}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Expr recurrence(Arg inputs, Arg weights, Cell cell) {
  const Building building("recurrence", inputs);
  require_float(inputs.value);
  require_same_dtype(inputs.value, weights.value);
  if (rank_of(inputs.value) != 3 || rank_of(weights.value) != 2) {
    refuse("it needs inputs [steps, N, Z] and weights [Z, H], not ", describe(inputs.value),
           " and ", describe(weights.value));
  }
  return make(op::Recurrence{cell}, {inputs.value, weights.value});
}

}  // namespace tutti
