// The ops of ops.hpp on images, signals and volumes.
#include "python/src/bind.hpp"

namespace tutti::python {
namespace {

template <class Size, class Options, Expr (*forward)(Arg, Arg, Options),
          Expr (*transposed)(Arg, Arg, Options, Size)>
void def_convolutions(nb::module_& module, const std::string& suffix) {
  module.def(
      ("conv" + suffix).c_str(),
      adapt([](Arg x, Arg weights, Size stride, Size padding, Size dilation, std::int64_t groups) {
        return forward(x, weights, {stride, padding, dilation, groups});
      }),
      "x"_a, "weights"_a, nb::kw_only(), "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1,
      "groups"_a = 1,
      "Cross-correlates [N, C, ...] with [filters, C / groups, taps...], as in PyTorch.");
  module.def(("conv_transpose" + suffix).c_str(),
             adapt([](Arg x, Arg weights, Size stride, Size padding, Size dilation,
                      std::int64_t groups, Size output_padding) {
               return transposed(x, weights, {stride, padding, dilation, groups}, output_padding);
             }),
             "x"_a, "weights"_a, nb::kw_only(), "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1,
             "groups"_a = 1, "output_padding"_a = 0,
             "The transposed convolution of [N, C, ...] with [C, filters / groups, taps...].");
}

}  // namespace

void bind_image_ops(nb::module_& module) {
  def_convolutions<std::int64_t, Conv1dOptions, conv1d, conv_transpose1d>(module, "1d");
  def_convolutions<Size2, ConvOptions, conv2d, conv_transpose2d>(module, "2d");
  def_convolutions<Size3, Conv3dOptions, conv3d, conv_transpose3d>(module, "3d");
  module.def("max_pool2d",
             adapt([](Arg images, Size2 window, std::optional<Size2> stride, Size2 padding,
                      bool ceil_mode) {
               return max_pool2d(images, window, {stride, padding, ceil_mode});
             }),
             "images"_a, "window"_a, nb::kw_only(), "stride"_a = nb::none(), "padding"_a = 0,
             "ceil_mode"_a = false,
             "The largest element of each window. The stride defaults to it.");
  module.def("avg_pool2d",
             adapt([](Arg images, Size2 window, std::optional<Size2> stride, Size2 padding,
                      bool ceil_mode, bool count_padding) {
               return avg_pool2d(images, window, {stride, padding, ceil_mode, count_padding});
             }),
             "images"_a, "window"_a, nb::kw_only(), "stride"_a = nb::none(), "padding"_a = 0,
             "ceil_mode"_a = false, "count_padding"_a = true,
             "The mean of each window. The stride defaults to it.");
  module.def("adaptive_max_pool2d", adapt(adaptive_max_pool2d), "images"_a, "height"_a, "width"_a,
             "Takes the largest of windows that give the result this height and width.");
  module.def("adaptive_avg_pool2d", adapt(adaptive_avg_pool2d), "images"_a, "height"_a, "width"_a,
             "Takes the means of windows that give the result this height and width.");
  module.def("resize", adapt(resize), "x"_a, "size"_a, "mode"_a = "nearest",
             "align_corners"_a = false,
             "PyTorch's interpolate: gives the last axes these extents.");
}

}  // namespace tutti::python
