#include "zoo.hpp"

namespace tutti::app::zoo {
namespace {

// [N, C, H, W] as H steps of C W values.
Expr image_rows(const Expr& x) { return flatten(transpose(images(x, 1), {2, 0, 1, 3}), 2); }

}  // namespace

Expr row_rnn(const nn::Module& net, const Expr& x, const ModelOptions& options) {
  const Expr states = rnn(net["rnn"], linear(net["fc1"], image_rows(x), 128), 128, Cell::relu);
  return linear(net["fc2"], nn::last_state(states), options.classes);
}

Expr row_lstm(const nn::Module& net, const Expr& x, const ModelOptions& options) {
  return linear(net["fc1"], nn::last_state(lstm(net["lstm"], image_rows(x), 128)), options.classes);
}

Expr seq_lstm(const nn::Module& net, const Expr& x, const ModelOptions& options) {
  const Expr lengths = sum(not_equal(tokens(x), -1), 1);
  // By position, so that a -1 before a real token reaches the table and is refused.
  const Expr words = where(expand_dims(arange(x.dims()[1]), 1) < lengths, transpose(x), 0);
  const Expr states = lstm(net["lstm"], embedding(net["embed"], words, 200, 100), 100);
  return linear(net["fc1"], nn::last_state(states, lengths), options.classes);
}

}  // namespace tutti::app::zoo
