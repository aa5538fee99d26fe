// Recurrent layers, as scans. The plain RNN and the LSTM also have a kernel
// (recurrence_kernel.cpp).
#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

void check_recurrence(const Expr& inputs, const Expr& weights, Cell cell) {
  if (cell < Cell::tanh || cell > Cell::gru) refuse("that is not a Cell");
  require_float(inputs);
  require_same_dtype(inputs, weights);
  if (rank_of(inputs) != 3 || rank_of(weights) != 2) {
    refuse("it needs inputs [steps, N, Z] and weights [Z, H], not ", describe(inputs), " and ",
           describe(weights));
  }
  const Dim z = inputs.dims()[2];
  if (never_equal(z, weights.dims()[0]) || never_equal(z, weights.dims()[1] * gates_of(cell))) {
    refuse("the inputs ", describe(inputs), " and the weights ", describe(weights),
           " must be [steps, N, Z] and [Z, H], where Z is ",
           gates_of(cell) == 1 ? "H" : cat(gates_of(cell), " H"));
  }
}

// One step. `state` is h, and for an LSTM also c. `recurrent` is h W^T, with its bias.
Exprs next_state(Cell cell, const Exprs& state, const Expr& input, const Expr& recurrent) {
  if (cell == Cell::tanh) return {tanh(input + recurrent)};
  if (cell == Cell::relu) return {relu(input + recurrent)};
  const Dim width = state[0].dims()[1];
  const auto part = [&](const Expr& x, int i) { return slice(x, 1, width * i, width * (i + 1)); };
  const auto gate = [&](int i) { return part(input, i) + part(recurrent, i); };
  if (cell == Cell::lstm) {
    const Expr c = sigmoid(gate(1)) * state[1] + sigmoid(gate(0)) * tanh(gate(2));
    return {sigmoid(gate(3)) * tanh(c), c};
  }
  const Expr candidate = tanh(part(input, 2) + sigmoid(gate(0)) * part(recurrent, 2));
  return {candidate + sigmoid(gate(1)) * (state[0] - candidate)};
}

}  // namespace
}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Recurrent recurrence(Arg inputs, Arg weights, Cell cell, const RecurrenceOptions& options) {
  const LocationScope location("recurrence", inputs);
  check_recurrence(inputs.value, weights.value, cell);
  const Dim steps = inputs.value.dims()[0];
  const Dim count = inputs.value.dims()[1];
  const Dim width = weights.value.dims()[1];
  const Dim z = width * gates_of(cell);
  const auto initial = [&](const char* name, const Expr& given) {
    if (is_empty(given)) return full({count, width}, 0, inputs.value.dtype());
    require_same_dtype(inputs.value, given);
    return with_dims(name, given, {count, width});
  };
  Exprs state{initial("h", options.h)};
  if (cell == Cell::lstm) state.push_back(initial("c", options.c));
  if (cell != Cell::lstm && !is_empty(options.c)) refuse("only Cell::lstm has the state `c`");
  const Expr bias = is_empty(options.bias) ? Expr() : with_dims("bias", options.bias, {z});
  const Expr turned = broadcast(transpose(weights), {width, z});

  Exprs sequences{broadcast(inputs.value, {steps, count, z})};
  if (!is_empty(options.lengths)) {
    // Looking the lengths up makes one that exceeds the steps an error.
    const Expr lengths = take(arange(steps + 1), with_dims("lengths", options.lengths, {count}));
    sequences.push_back(expand_dims(expand_dims(arange(steps), 1) < expand_dims(lengths, 0), 2));
  }
  const auto step = [&](const Exprs& before, const Exprs& x) -> ScanStep {
    const Expr product = matmul(before[0], turned);
    const Expr recurrent = is_empty(bias) ? product : product + bias;
    if (x.size() == 1) {
      const Exprs after = next_state(cell, before, x[0], recurrent);
      return {after, {after[0]}};
    }
    // Padding may hold anything, so it is replaced before it can reach a gradient.
    Exprs after = next_state(cell, before, where(x[1], x[0], 0), recurrent);
    const Expr output = where(x[1], after[0], 0);
    for (std::size_t i = 0; i < after.size(); ++i) after[i] = where(x[1], after[i], before[i]);
    return {after, {output}};
  };
  const auto [last, outputs] = scan(step, state, sequences, {.reverse = options.reverse});
  return {outputs[0], last[0], cell == Cell::lstm ? last[1] : Expr()};
}

Expr recurrence(Arg inputs, Arg weights, Cell cell) {
  const LocationScope location("recurrence", inputs);
  Expr states = recurrence(inputs, weights, cell, {}).states;
  if (cell == Cell::gru) return states;
  // Each step's matmul is faster with the weights transposed, so they are transposed once, here.
  const Expr turned = transpose(stop_gradient(weights));
  return make(op::Composite{},
              {states, make(op::Recurrence{cell}, {inputs.value, weights.value, turned})});
}

}  // namespace tutti
