// Recurrent layers, and picking the last of their states.
#include "compile/ops/build.hpp"
#include "nn/layer.hpp"

namespace tutti::nn {
namespace {

constexpr const char* sequence_layout = "sequences [steps, N, C]";

void require_sequences(const Layer& layer) {
  layer.require_axes(3, sequence_layout);
  if (layer.x.dims[0] == rows) {
    refuse("it takes ", sequence_layout, ", but ", layer.x,
           " has the rows first; use transpose(x, {1, 0, 2})");
  }
}

// A NaN in the padding would turn the zero gradient there into NaN, which would then reach the real
// steps. So the loop sees zeros instead, and the states from such a step on are made NaN
// afterwards.
Expr gru_states(const Expr& inputs, const Expr& weights, const Expr& bias) {
  const Expr is_nan = isnan(inputs);
  const Expr states =
      recurrence(where(is_nan, 0, inputs), weights, Cell::gru, {.bias = bias}).states;
  return detail::nan_where(cumsum(any(is_nan, 2, true), 0) > 0, states);
}

Expr recurrent(const char* name, const Module& module, const Arg& sequences, std::int64_t features,
               Cell cell) {
  const Layer layer(name, sequences);
  layer.require_floats();
  require_sequences(layer);
  const std::int64_t inputs = layer.width(-1);
  require_positive("features", features);
  std::int64_t gates = 0;
  if (__builtin_mul_overflow(features, detail::gates_of(cell), &gates))
    refuse(features, " features are too many");

  const Initializer initial = fan_in_init(layer.x.dtype, static_cast<double>(features));
  const Shared weight_ih = module.parameter("weight_ih_l0", {gates, inputs}, initial);
  const Shared weight_hh = module.parameter("weight_hh_l0", {gates, features}, initial);
  const Shared bias_ih = module.parameter("bias_ih_l0", {gates}, initial);
  const Shared bias_hh = module.parameter("bias_hh_l0", {gates}, initial);
  // One matmul projects the inputs of all steps, so the recurrence adds only the state's term. The
  // padding of a sequence may hold anything, which padded_matmul keeps out of the gradient.
  const Expr projected = detail::padded_matmul(sequences, transpose(weight_ih));
  if (cell == Cell::gru) return gru_states(projected + bias_ih, weight_hh, bias_hh);
  const Expr biased = projected + (bias_ih + bias_hh);
  return recurrence(biased, weight_hh, cell);
}

}  // namespace

Expr rnn(const Module& module, const Arg& sequences, std::int64_t features, Cell cell) {
  return recurrent("rnn", module, sequences, features, cell);
}

Expr lstm(const Module& module, const Arg& sequences, std::int64_t features) {
  return recurrent("lstm", module, sequences, features, Cell::lstm);
}

Expr gru(const Module& module, const Arg& sequences, std::int64_t features) {
  return recurrent("gru", module, sequences, features, Cell::gru);
}

Expr last_state(const Arg& states) {
  const Layer layer("last_state", states);
  require_sequences(layer);
  const Expr last = extent(layer.x.dims[0], DType::i64) - 1;
  return take(states, last);
}

Expr last_state(const Arg& states, const Expr& lengths) {
  const Layer layer("last_state", states);
  require_sequences(layer);
  const Dim& count = layer.x.dims[1];
  if (is_float(lengths.dtype()) || lengths.dtype() == DType::boolean ||
      lengths.dims() != std::vector{count}) {
    refuse("the lengths must be one integer for each row of ", layer.x, ", not ", type_of(lengths));
  }
  const Expr length = reshape(lengths, {1, count, 1});
  const Expr empty = equal(length, 0);
  const Expr last = where(empty, 0, length - 1);
  const Expr picked = take_along_axis(states, last, 0);
  return squeeze(where(empty, 0, picked), 0);
}

}  // namespace tutti::nn
