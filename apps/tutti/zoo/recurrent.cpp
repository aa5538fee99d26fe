// The zoo's recurrent models, which read an image row by row, or a sequence of tokens.
#include "zoo.hpp"

namespace tutti::app::zoo {
namespace {

// Turns images, [N, C, H, W], into sequences, [H, N, C * W].
Expr image_rows(const Expr& x) { return flatten(transpose(images(x, 1), {2, 0, 1, 3}), 2); }

}  // namespace

Expr row_rnn(const nn::Module& net, const Expr& x, const ModelOptions& options) {
  const Expr steps = options.layer_done(linear(net["fc1"], image_rows(x), 128));
  const Expr state = nn::last_state(rnn(net["rnn"], steps, 128, Cell::relu));
  return linear(net["fc2"], options.layer_done(state), options.classes);
}

Expr row_lstm(const nn::Module& net, const Expr& x, const ModelOptions& options) {
  const Expr state = nn::last_state(lstm(net["lstm"], image_rows(x), 128));
  return linear(net["fc1"], options.layer_done(state), options.classes);
}

Expr row_gru(const nn::Module& net, const Expr& x, const ModelOptions& options) {
  const Expr state = nn::last_state(gru(net["gru"], image_rows(x), 128));
  return linear(net["fc1"], options.layer_done(state), options.classes);
}

Expr seq_lstm(const nn::Module& net, const Expr& x, const ModelOptions& options) {
  const Expr lengths = sum(not_equal(tokens(x), -1), 1);
  // Padding is masked by position and not by value, so that a -1 before a real token reaches the
  // embedding and is refused.
  const Expr words = where(expand_dims(arange(x.dims()[1]), 1) < lengths, transpose(x), 0);
  const Expr steps = options.layer_done(embedding(net["embed"], words, 200, 100));
  const Expr state = nn::last_state(lstm(net["lstm"], steps, 100), lengths);
  return linear(net["fc1"], options.layer_done(state), options.classes);
}

}  // namespace tutti::app::zoo
