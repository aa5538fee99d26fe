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

// One layer in one direction. Its variables' names end in `suffix`.
Recurrent one_way(const Module& module, const Expr& x, std::int64_t features, Cell cell,
                  const std::string& suffix, RecurrenceOptions options) {
  std::int64_t gates = 0;
  if (__builtin_mul_overflow(features, detail::gates_of(cell), &gates))
    refuse(features, " features are too many");
  const Initializer initial = fan_in_init(x.dtype(), static_cast<double>(features));
  const Shared weight_ih =
      module.parameter("weight_ih" + suffix, {gates, *x.dims()[2].fixed()}, initial);
  const Shared weight_hh = module.parameter("weight_hh" + suffix, {gates, features}, initial);
  const Shared bias_ih = module.parameter("bias_ih" + suffix, {gates}, initial);
  const Shared bias_hh = module.parameter("bias_hh" + suffix, {gates}, initial);
  // One matmul projects the inputs of all steps, so the recurrence adds only the state's term. The
  // padding of a sequence may hold anything, which padded_matmul keeps out of the gradient.
  const Expr projected = detail::padded_matmul(x, transpose(weight_ih));
  const Expr inputs = projected + (cell == Cell::gru ? Expr(bias_ih) : bias_ih + bias_hh);
  if (cell == Cell::gru) options.bias = bias_hh;
  Recurrent result = recurrence(inputs, weight_hh, cell, options);
  if (!detail::is_empty(options.h) || !detail::is_empty(options.c) ||
      !detail::is_empty(options.lengths))
    return result;
  // A plain recurrence has a faster kernel. The loop above then runs only if h or c is used.
  const auto turned = [&](const Expr& steps) { return options.reverse ? flip(steps, 0) : steps; };
  result.states = turned(cell == Cell::gru ? gru_states(turned(inputs), weight_hh, bias_hh)
                                           : recurrence(turned(inputs), weight_hh, cell));
  return result;
}

Recurrent recurrent(const char* name, const Module& module, const Arg& sequences,
                    std::int64_t features, Cell cell, const RecurrentOptions& options) {
  constexpr std::int64_t most_layers = 10'000;
  const Layer layer(name, module, sequences);
  layer.require_floats();
  require_sequences(layer);
  layer.width(-1);
  require_positive("features", features);
  if (options.num_layers < 1 || options.num_layers > most_layers)
    refuse("num_layers must be from 1 to ", most_layers, ", not ", options.num_layers);
  const std::int64_t ways = options.bidirectional ? 2 : 1;
  const auto first_state = [&](const char* which, const Expr& all, std::int64_t at) {
    if (detail::is_empty(all)) return all;
    const Type wanted{layer.x.dtype, {options.num_layers * ways, layer.x.dims[1], features}};
    if (all.dims().size() != 3 || all.dims()[0] != wanted.dims[0])
      refuse('`', which, "` must be ", wanted, ", with a state for each layer and way, not ",
             type_of(all));
    return squeeze(slice(all, 0, at, at + 1), 0);
  };
  Expr x = sequences.value;
  std::vector<Expr> h, c;
  for (std::int64_t level = 0; level < options.num_layers; ++level) {
    if (level > 0 && options.dropout != 0) x = dropout(module, x, options.dropout);
    std::vector<Expr> states;
    for (std::int64_t way = 0; way < ways; ++way) {
      const Recurrent result =
          one_way(module, x, features, cell, detail::cat("_l", level, way == 0 ? "" : "_reverse"),
                  {.h = first_state("h", options.h, level * ways + way),
                   .c = first_state("c", options.c, level * ways + way),
                   .lengths = options.lengths,
                   .reverse = way == 1});
      states.push_back(result.states);
      h.push_back(result.h);
      c.push_back(result.c);
    }
    x = ways == 1 ? states[0] : concatenate(states, 2);
  }
  return {x, stack(h), cell == Cell::lstm ? stack(c) : Expr()};
}

}  // namespace

Expr rnn(const Module& module, const Arg& sequences, std::int64_t features, Cell cell) {
  return rnn(module, sequences, features, cell, {}).states;
}

Recurrent rnn(const Module& module, const Arg& sequences, std::int64_t features, Cell cell,
              const RecurrentOptions& options) {
  return recurrent("rnn", module, sequences, features, cell, options);
}

Expr lstm(const Module& module, const Arg& sequences, std::int64_t features) {
  return lstm(module, sequences, features, {}).states;
}

Recurrent lstm(const Module& module, const Arg& sequences, std::int64_t features,
               const RecurrentOptions& options) {
  return recurrent("lstm", module, sequences, features, Cell::lstm, options);
}

Expr gru(const Module& module, const Arg& sequences, std::int64_t features) {
  return gru(module, sequences, features, {}).states;
}

Recurrent gru(const Module& module, const Arg& sequences, std::int64_t features,
              const RecurrentOptions& options) {
  return recurrent("gru", module, sequences, features, Cell::gru, options);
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
