// The layers of nn/layers.hpp, and the mixture of experts.
#include "python/src/bind.hpp"

namespace tutti::python {
namespace {

using nn::Module;
using Maybe = std::optional<Expr>;

template <class Size, class Options, auto forward, auto transposed>
void def_convolutions(nb::module_& module, const std::string& suffix) {
  module.def(
      ("conv" + suffix).c_str(),
      adapt([](const Module& net, Arg x, std::int64_t filters, Size window, Size stride,
               Size padding, Size dilation, std::int64_t groups, bool bias) {
        return forward(net, x, filters, window, Options{stride, padding, dilation, groups}, bias);
      }),
      "module"_a, "x"_a, "filters"_a, "window"_a, nb::kw_only(), "stride"_a = 1, "padding"_a = 0,
      "dilation"_a = 1, "groups"_a = 1, "bias"_a = true,
      "A convolution of [N, C, ...] with learnt weights.");
  module.def(
      ("conv_transpose" + suffix).c_str(),
      adapt([](const Module& net, Arg x, std::int64_t filters, Size window, Size stride,
               Size padding, Size dilation, std::int64_t groups, Size output_padding, bool bias) {
        return transposed(net, x, filters, window, Options{stride, padding, dilation, groups},
                          output_padding, bias);
      }),
      "module"_a, "x"_a, "filters"_a, "window"_a, nb::kw_only(), "stride"_a = 1, "padding"_a = 0,
      "dilation"_a = 1, "groups"_a = 1, "output_padding"_a = 0, "bias"_a = true,
      "A transposed convolution of [N, C, ...] with learnt weights.");
}

nn::RecurrentOptions recurrent_options(std::int64_t layers, bool bidirectional, double dropout,
                                       const Maybe& lengths, const Maybe& h, const Maybe& c = {}) {
  return {layers,
          bidirectional,
          dropout,
          lengths.value_or(Expr()),
          h.value_or(Expr()),
          c.value_or(Expr())};
}

void bind_recurrences(nb::module_& module) {
  const auto def = [&](const char* name, const auto& layer, const auto&... last) {
    module.def(name, adapt(layer), "module"_a, "sequences"_a, "features"_a, nb::kw_only(),
               "num_layers"_a = 1, "bidirectional"_a = false, "dropout"_a = 0.0,
               "lengths"_a = nb::none(), "h"_a = nb::none(), last...,
               "PyTorch's layer of this name, on [steps, N, C]. Returns every step's state, and "
               "the final ones.");
  };
  def(
      "rnn",
      [](const Module& net, Arg x, std::int64_t features, std::int64_t layers, bool both,
         double dropout, const Maybe& lengths, const Maybe& h, Cell cell) {
        return nn::rnn(net, x, features, cell,
                       recurrent_options(layers, both, dropout, lengths, h));
      },
      "cell"_a = "tanh");
  def(
      "lstm",
      [](const Module& net, Arg x, std::int64_t features, std::int64_t layers, bool both,
         double dropout, const Maybe& lengths, const Maybe& h, const Maybe& c) {
        return nn::lstm(net, x, features, recurrent_options(layers, both, dropout, lengths, h, c));
      },
      "c"_a = nb::none());
  def("gru", [](const Module& net, Arg x, std::int64_t features, std::int64_t layers, bool both,
                double dropout, const Maybe& lengths, const Maybe& h) {
    return nn::gru(net, x, features, recurrent_options(layers, both, dropout, lengths, h));
  });
  module.def("last_state", adapt([](Arg states, const Maybe& lengths) {
               return lengths ? nn::last_state(states, *lengths) : nn::last_state(states);
             }),
             "states"_a, "lengths"_a = nb::none(),
             "Picks each row's state after the last step, or after its first `lengths` steps.");
}

void bind_attention(nb::module_& module) {
  module.def("self_attention",
             adapt([](const Module& net, Arg x, std::int64_t heads, bool causal, double dropout,
                      const Maybe& padding, std::optional<double> rotary_base) {
               return nn::self_attention(net, x, heads,
                                         {causal, dropout, padding.value_or(Expr()), rotary_base});
             }),
             "module"_a, "x"_a, "heads"_a, nb::kw_only(), "causal"_a = false, "dropout"_a = 0.0,
             "key_padding_mask"_a = nb::none(), "rotary_base"_a = nb::none(),
             "PyTorch's MultiheadAttention on [N, steps, C], with x as query, key and value.");
  module.def("cross_attention",
             adapt([](const Module& net, Arg x, const Expr& memory, std::int64_t heads, bool causal,
                      double dropout, const Maybe& padding, std::optional<double> rotary_base) {
               return nn::cross_attention(net, x, memory, heads,
                                          {causal, dropout, padding.value_or(Expr()), rotary_base});
             }),
             "module"_a, "x"_a, "memory"_a, "heads"_a, nb::kw_only(), "causal"_a = false,
             "dropout"_a = 0.0, "key_padding_mask"_a = nb::none(), "rotary_base"_a = nb::none(),
             "The same with `memory` as key and value.");
  module.def("rotary_positions", adapt(nn::rotary_positions), "x"_a, "positions"_a,
             "base"_a = 10'000.0, "Rotary positions for [N, heads, steps, D], as in Llama.");
}

}  // namespace

void bind_layers(nb::module_& module) {
  module.def("linear", adapt(nn::linear), "module"_a, "x"_a, "features"_a, "bias"_a = true,
             "x @ weight.T + bias, over the last axis.");
  module.def("embedding", adapt(nn::embedding), "module"_a, "indices"_a, "count"_a, "features"_a,
             "dtype"_a = "float32", "Looks up each index in a table of [count, features].");
  module.def("dropout", adapt(nn::dropout), "module"_a, "x"_a, "probability"_a,
             "tutti.dropout in training, and x unchanged in evaluation.");
  def_convolutions<std::int64_t, Conv1dOptions, nn::conv1d, nn::conv_transpose1d>(module, "1d");
  def_convolutions<Size2, ConvOptions, nn::conv2d, nn::conv_transpose2d>(module, "2d");
  def_convolutions<Size3, Conv3dOptions, nn::conv3d, nn::conv_transpose3d>(module, "3d");
  module.def("global_avg_pool2d", adapt(nn::global_avg_pool2d), "images"_a,
             "The mean of each whole image, as [N, C].");
  module.def("global_max_pool2d", adapt(nn::global_max_pool2d), "images"_a,
             "The largest element of each whole image, as [N, C].");
  module.def("batch_norm", adapt(nn::batch_norm), "module"_a, "x"_a, "epsilon"_a = 1e-5,
             "momentum"_a = 0.1, "Normalizes each channel of [N, C, ...] over the whole batch.");
  module.def("layer_norm", adapt(nn::layer_norm), "module"_a, "x"_a, "epsilon"_a = 1e-5,
             "Normalizes over the last axis.");
  module.def("rms_norm", adapt(nn::rms_norm), "module"_a, "x"_a, "epsilon"_a = nb::none(),
             "Divides by the root mean square of the last axis.");
  module.def("group_norm", adapt(nn::group_norm), "module"_a, "x"_a, "groups"_a, "epsilon"_a = 1e-5,
             "Normalizes each group of the channels of [N, C, ...].");
  bind_recurrences(module);
  bind_attention(module);
  module.def("mixture",
             adapt([](const Module& net, Arg x, const nn::Expert& expert, std::int64_t experts,
                      std::int64_t top_k, double noise, std::optional<double> capacity_factor) {
               const auto [output, balance_loss, load] =
                   nn::mixture(net, x, expert, {experts, top_k, noise, capacity_factor});
               return Typed<"tutti.nn.Mixture">{record("Mixture", output, balance_loss, load)};
             }),
             "module"_a, "x"_a, "expert"_a, nb::kw_only(), "experts"_a = 2, "top_k"_a = 1,
             "noise"_a = 1.0, "capacity_factor"_a = nb::none(),
             "A mixture of experts, each built by `expert(branch, x)` and held by one worker.");
}

}  // namespace tutti::python
