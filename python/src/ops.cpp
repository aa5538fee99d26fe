// The ops of ops.hpp, but for those on images. An options struct becomes keyword arguments.
#include <numeric>

#include "python/src/bind.hpp"

namespace tutti::python {
namespace {

using Dims = Tuple<Dim>;
using Exprs = std::vector<Expr>;
using Maybe = std::optional<Expr>;

template <class Function>
struct Entry {
  const char* name;
  Function op;
  const char* doc;
};
template <class Function>
using Table = std::initializer_list<Entry<Function>>;

// Adds a function that is also a method of Expr, as it is of a NumPy array.
template <class Function, class... Rest>
void def_both(nb::module_& module, const char* name, const Function& function,
              const Rest&... rest) {
  module.def(name, function, "x"_a, rest...);
  nb::borrow<nb::class_<Expr>>(nb::type<Expr>()).def(name, function, rest...);
}

Axes or_every_axis(const std::optional<Axes>& axes, const Expr& x) {
  Shape every(x.dims().size());
  std::iota(every.begin(), every.end(), 0);
  return axes.value_or(every);
}

void bind_elementwise(nb::module_& module) {
  for (const auto& [name, op, doc] : Table<Expr (*)(Arg)>{
           {"abs", abs, "The absolute value."},
           {"sign", sign, "-1, 0 or 1."},
           {"square", square, "x * x."},
           {"relu", relu, "The larger of x and 0."},
           {"logical_not", logical_not, "The same as ~x, for bool."},
           {"isnan", isnan, "Whether each element is NaN."},
           {"isinf", isinf, "Whether each element is infinite."},
           {"isfinite", isfinite, "Whether each element is neither NaN nor infinite."},
           {"floor", floor, "Rounds down."},
           {"ceil", ceil, "Rounds up."},
           {"round", round, "Rounds to the nearest integer, and halves to the even one."},
           {"trunc", trunc, "Rounds towards zero."},
           {"sqrt", sqrt, "The square root."},
           {"rsqrt", rsqrt, "1 / sqrt(x)."},
           {"cbrt", cbrt, "The cube root."},
           {"exp", exp, "e ** x."},
           {"exp2", exp2, "2 ** x."},
           {"expm1", expm1, "exp(x) - 1, accurate near 0."},
           {"log", log, "The natural logarithm."},
           {"log1p", log1p, "log(1 + x), accurate near 0."},
           {"log2", log2, "The logarithm to base 2."},
           {"log10", log10, "The logarithm to base 10."},
           {"sin", sin, "The sine."},
           {"cos", cos, "The cosine."},
           {"tan", tan, "The tangent."},
           {"asin", asin, "The inverse sine."},
           {"acos", acos, "The inverse cosine."},
           {"atan", atan, "The inverse tangent."},
           {"sinh", sinh, "The hyperbolic sine."},
           {"cosh", cosh, "The hyperbolic cosine."},
           {"tanh", tanh, "The hyperbolic tangent."},
           {"asinh", asinh, "The inverse hyperbolic sine."},
           {"acosh", acosh, "The inverse hyperbolic cosine."},
           {"atanh", atanh, "The inverse hyperbolic tangent."},
           {"erf", erf, "The error function."},
           {"erfc", erfc, "1 - erf(x)."},
           {"lgamma", lgamma, "The logarithm of the gamma function's absolute value."},
           {"sigmoid", sigmoid, "1 / (1 + exp(-x))."},
           {"softplus", softplus, "log(1 + exp(x))."},
           {"gelu", gelu, "The exact GELU, with erf."},
           {"gelu_tanh", gelu_tanh, "GELU's approximation with tanh."},
           {"silu", silu, "x * sigmoid(x)."},
           {"stop_gradient", stop_gradient, "x, with a gradient of zero."},
           {"zeros_like", zeros_like, "Zeros, of x's dtype and shape."},
           {"ones_like", ones_like, "Ones, of x's dtype and shape."},
           {"inverse", inverse, "The inverse of each matrix. A singular one fails the call."},
           {"logdet", logdet, "The logarithm of each matrix's determinant."},
           {"cholesky", cholesky, "The lower L, where x = L @ L.T."},
           {"end_stage", end_stage, "x, moved to the next stage of a pipeline."}})
    module.def(name, adapt(op), "x"_a, doc);
  for (const auto& [name, op, doc] : Table<Expr (*)(Operand, Operand)>{
           {"floor_divide", floor_divide, "a // b, for integers. A zero divisor gives 0."},
           {"remainder", remainder, "a % b, for integers. It has the divisor's sign."},
           {"fmod", fmod, "The remainder of floats, with the sign of a."},
           {"pow", pow, "a ** b."},
           {"maximum", maximum, "The larger of each two elements, or NaN if either is."},
           {"minimum", minimum, "The smaller of each two elements, or NaN if either is."},
           {"equal", equal, "a == b."},
           {"not_equal", not_equal, "a != b."},
           {"logical_and", logical_and, "a & b, for bool."},
           {"logical_or", logical_or, "a | b, for bool."},
           {"logical_xor", logical_xor, "a ^ b, for bool."},
           {"atan2", atan2, "The angle of the point whose y is a and whose x is b."},
           {"hypot", hypot, "sqrt(a * a + b * b), without overflow."},
           {"copysign", copysign, "The magnitude of a, with the sign of b."}})
    module.def(name, adapt(op), "a"_a, "b"_a, doc);
  def_both(module, "clip",
           adapt([](Arg x, const std::optional<Operand>& low, const std::optional<Operand>& high) {
             if (low && high) return clip(x, *low, *high);
             return low ? where(x < *low, *low, x) : high ? where(x > *high, *high, x) : x.value;
           }),
           "min"_a = nb::none(), "max"_a = nb::none(), "Keeps x within the bounds.");
  module.def("where", adapt(where), "test"_a, "yes"_a, "no"_a,
             "Chooses each element. Both sides are computed.");
  module.def("cast", adapt(cast), "x"_a, "dtype"_a,
             "Converts the elements. From a float to an integer it truncates and saturates.");
  module.def("named", adapt(named), "x"_a, "name"_a,
             "x, which the prompt's `inspect` then knows by this name.");
}

void bind_reductions(nb::module_& module) {
  for (const auto& [name, op, doc] : Table<Expr (*)(Arg, Axes, bool)>{
           {"sum", sum, "The sum over these axes, or over all. Of bool and uint8 it is int64."},
           {"prod", prod, "The product over these axes, or over all."},
           {"max", max, "The largest element over these axes, or over all."},
           {"min", min, "The smallest element over these axes, or over all."},
           {"mean", mean, "The mean over these axes, or over all."},
           {"var", var, "The variance over these axes, or over all. It divides by the count."},
           {"std", [](Arg x, Axes axes, bool keepdims) { return sqrt(var(x, axes, keepdims)); },
            "The square root of `var`."},
           {"logsumexp", logsumexp, "log(sum(exp(x))), without overflow."},
           {"any", any, "Whether any element is not zero."},
           {"all", all, "Whether no element is zero."}}) {
    const auto reduce = [op = op](Parameter<Arg> given, Parameter<std::optional<Axes>> axis,
                                  bool keepdims) {
      const Expr x = from_python<Expr>(given.given);
      return op(x, or_every_axis(from_python<std::optional<Axes>>(axis.given), x), keepdims);
    };
    def_both(module, name, reduce, "axis"_a = nb::none(), "keepdims"_a = false, doc);
  }
  def_both(module, "argmax", adapt([](Arg x, std::optional<Axis> axis, bool keepdims) {
             return axis ? argmax(x, *axis, keepdims) : argmax(reshape(x, {-1}), 0, keepdims);
           }),
           "axis"_a = nb::none(), "keepdims"_a = false,
           "The position of the first largest element, along an axis or among all.");
  def_both(module, "argmin", adapt([](Arg x, std::optional<Axis> axis, bool keepdims) {
             return axis ? argmin(x, *axis, keepdims) : argmin(reshape(x, {-1}), 0, keepdims);
           }),
           "axis"_a = nb::none(), "keepdims"_a = false,
           "The position of the first smallest element, along an axis or among all.");
  def_both(module, "cumsum", adapt([](Arg x, std::optional<Axis> axis) {
             return axis ? cumsum(x, *axis) : cumsum(reshape(x, {-1}), 0);
           }),
           "axis"_a = nb::none(), "Running sums, along an axis or through all elements.");
  def_both(module, "cumprod", adapt([](Arg x, std::optional<Axis> axis) {
             return axis ? cumprod(x, *axis) : cumprod(reshape(x, {-1}), 0);
           }),
           "axis"_a = nb::none(), "Running products, along an axis or through all elements.");
  module.def("sort", adapt(sort), "x"_a, "axis"_a = -1, "descending"_a = false,
             "The elements along an axis in order. NaN counts as the largest.");
  def_both(module, "argsort", adapt(argsort), "axis"_a = -1, "descending"_a = false,
           "The positions that `sort` takes its elements from. Equal ones keep their order.");
  module.def("top_k", adapt([](Arg x, std::int64_t k, Axis axis) {
               const TopK top = top_k(x, k, axis);
               return Typed<"tutti.TopK">{record("TopK", top.values, top.indices)};
             }),
             "x"_a, "k"_a, "axis"_a = -1,
             "The k largest elements along an axis, largest first, and their positions.");
  module.def("softmax", adapt(softmax), "x"_a, "axis"_a = -1,
             "exp(x), scaled to sum to 1 along the axis.");
  module.def("log_softmax", adapt(log_softmax), "x"_a, "axis"_a = -1,
             "The logarithm of `softmax`, without overflow.");
}

NormOptions norm_options(const Maybe& weight, const Maybe& bias, double epsilon) {
  return {weight.value_or(Expr()), bias.value_or(Expr()), epsilon};
}

void bind_products_and_norms(nb::module_& module) {
  module.def("matmul", adapt(matmul), "a"_a, "b"_a, "The same as a @ b.");
  module.def("einsum", adapt([](const std::string& subscripts, const nb::args& operands) {
               return einsum(subscripts, from_python<Exprs>(operands));
             }),
             "subscripts"_a, "operands"_a, "Einstein summation, as in NumPy.");
  module.def("solve", adapt(solve), "a"_a, "b"_a, "x, where a @ x = b.");
  module.def("eigh", adapt([](Arg x) {
               const Eigh found = eigh(x);
               return Typed<"tutti.Eigh">{record("Eigh", found.values, found.vectors)};
             }),
             "x"_a, "The eigenvalues of symmetric matrices, ascending, and their vectors.");
  module.def(
      "cross_entropy",
      adapt([](Arg logits, Arg targets, std::optional<std::int64_t> ignore, const Maybe& weights,
               double smoothing, bool mean) {
        return cross_entropy(logits, targets, {ignore, weights.value_or(Expr()), smoothing, mean});
      }),
      "logits"_a, "targets"_a, nb::kw_only(), "ignore"_a = nb::none(), "weights"_a = nb::none(),
      "smoothing"_a = 0.0, "mean"_a = false,
      "One loss for each target, or with `mean` PyTorch's mean. Classes are on the last "
      "axis. Targets are labels or probabilities.");
  module.def(
      "attention",
      adapt([](Arg queries, Arg keys, Arg values, const Maybe& mask, const Maybe& bias, bool causal,
               double dropout, std::optional<double> scale) {
        return attention(queries, keys, values,
                         {mask.value_or(Expr()), bias.value_or(Expr()), causal, dropout, scale});
      }),
      "queries"_a, "keys"_a, "values"_a, nb::kw_only(), "mask"_a = nb::none(),
      "bias"_a = nb::none(), "causal"_a = false, "dropout"_a = 0.0, "scale"_a = nb::none(),
      "Scaled dot-product attention on [..., heads, steps, features]. The mask is true where "
      "a query may attend.");
  module.def("layer_norm", adapt([](Arg x, const Maybe& weight, const Maybe& bias, double epsilon) {
               return layer_norm(x, norm_options(weight, bias, epsilon));
             }),
             "x"_a, "weight"_a = nb::none(), "bias"_a = nb::none(), "epsilon"_a = 1e-5,
             "Normalizes the last axis, or as many as the weight has, to mean 0 and variance 1.");
  module.def("rms_norm", adapt([](Arg x, const Maybe& weight, const Maybe& bias, double epsilon) {
               return rms_norm(x, norm_options(weight, bias, epsilon));
             }),
             "x"_a, "weight"_a = nb::none(), "bias"_a = nb::none(), "epsilon"_a = 1e-5,
             "Normalizes the last axis, or as many as the weight has, to a mean square of 1.");
  module.def(
      "group_norm",
      adapt([](Arg x, std::int64_t groups, const Maybe& weight, const Maybe& bias, double epsilon) {
        return group_norm(x, groups, norm_options(weight, bias, epsilon));
      }),
      "x"_a, "groups"_a, "weight"_a = nb::none(), "bias"_a = nb::none(), "epsilon"_a = 1e-5,
      "Normalizes each group of the channels of [N, C, ...].");
}

void bind_loops(nb::module_& module) {
  using Lists = std::pair<Exprs, Exprs>;
  using Step = std::function<Lists(const Exprs&, const Exprs&)>;
  module.def("scan",
             adapt([](const Step& step, const Exprs& initial, const Exprs& sequences,
                      std::optional<Dim> length, bool reverse) {
               const auto as_step = [&](const Exprs& carries, const Exprs& elements) {
                 auto [next, outputs] = step(carries, elements);
                 return ScanStep{std::move(next), std::move(outputs)};
               };
               auto [carries, outputs] = scan(as_step, initial, sequences, {length, reverse});
               return Lists{std::move(carries), std::move(outputs)};
             }),
             "step"_a, "initial"_a, "sequences"_a = nb::tuple(), nb::kw_only(),
             "length"_a = nb::none(), "reverse"_a = false,
             "A loop in the graph. `step(carries, elements)` is called once, and returns the lists "
             "(next carries, outputs).\n\nThe scan returns the last carries, and each output "
             "stacked along a new first axis.");
  module.def(
      "recurrence",
      adapt([](Arg inputs, Arg weights, Cell cell, const Maybe& h, const Maybe& c,
               const Maybe& bias, const Maybe& lengths, bool reverse) {
        Recurrent result = recurrence(inputs, weights, cell,
                                      {h.value_or(Expr()), c.value_or(Expr()),
                                       bias.value_or(Expr()), lengths.value_or(Expr()), reverse});
        // The plain recurrence has a faster kernel.
        if (!(h || c || bias || lengths || reverse))
          result.states = recurrence(inputs, weights, cell);
        return result;
      }),
      "inputs"_a, "weights"_a, "cell"_a, nb::kw_only(), "h"_a = nb::none(), "c"_a = nb::none(),
      "bias"_a = nb::none(), "lengths"_a = nb::none(), "reverse"_a = false,
      "The states h[t] = cell(inputs[t], h[t - 1] @ weights.T), and the final one.");
}

// NumPy's forms: one width for all sides, one pair for all axes, or a pair for each axis.
PadWidths pad_widths(nb::handle given, std::size_t rank) {
  using Pairs = std::vector<std::pair<Dim, Dim>>;
  const std::vector<nb::object> items = items_of(given);
  if (items.empty() || !items_of(items[0])[0].is(items[0])) return from_python<Pairs>(given);
  if (items.size() > 2) refuse(given, "one width, a pair, or a pair for each axis");
  return Pairs(rank, {from_python<Dim>(items.front()), from_python<Dim>(items.back())});
}

void bind_movement(nb::module_& module) {
  module.def("reshape", adapt([](Arg x, const Dims& shape) { return reshape(x, shape.items); }),
             "x"_a, "shape"_a, "Gives the elements another shape, in which one extent may be -1.");
  def_both(module, "flatten", adapt(flatten), "axis"_a = 0, "Joins this axis and all after it.");
  module.def("expand_dims", adapt(expand_dims), "x"_a, "axis"_a, "Inserts an axis of length 1.");
  def_both(module, "squeeze", adapt([](Arg x, std::optional<Axis> axis) {
             if (axis) return squeeze(x, *axis);
             std::vector<Dim> dims = x.value.dims();
             std::erase(dims, Dim(1));
             return reshape(x, dims);
           }),
           "axis"_a = nb::none(),
           "Removes an axis of length 1, or else all whose length is fixed at 1.");
  module.def("transpose", adapt([](Arg x, const std::optional<Axes>& axes) {
               return axes ? transpose(x, *axes) : transpose(x);
             }),
             "x"_a, "axes"_a = nb::none(), "Puts the axes in this order, or else reverses them.");
  module.def("broadcast_to",
             adapt([](Arg x, const Dims& shape) { return broadcast_to(x, shape.items); }), "x"_a,
             "shape"_a, "Repeats x along new axes, and along those of length 1.");
  module.def("concatenate",
             adapt([](const Exprs& parts, Axis axis) { return concatenate(parts, axis); }),
             "parts"_a, "axis"_a = 0, "Joins the parts along an axis that they have.");
  module.def("stack", adapt([](const Exprs& parts, Axis axis) { return stack(parts, axis); }),
             "parts"_a, "axis"_a = 0, "Joins the parts along a new axis.");
  module.def("slice", adapt(slice), "x"_a, "axis"_a, "begin"_a.none(), "end"_a = nb::none(),
             "step"_a = 1, "Python's begin:end:step along one axis.");
  module.def("pad",
             adapt([](Arg x, const Typed<"tutti.typing.PadWidths">& widths,
                      const Typed<"tutti.typing.PadMode">& mode, Operand value) {
               const PadWidths pairs = pad_widths(widths.object, x.value.dims().size());
               const auto kind =
                   position_among(mode.object, {"constant", "reflect", "replicate", "edge"});
               if (kind == 0) return pad(x, pairs, value);
               return pad(x, pairs, kind == 1 ? PadMode::reflect : PadMode::replicate);
             }),
             "x"_a, "widths"_a, "mode"_a = "constant", "value"_a = 0,
             "Lengthens each axis by a pair (before, after) of widths.");
  module.def(
      "split",
      adapt([](Arg x, const Typed<"int | collections.abc.Iterable[tutti.typing.DimLike]">& at,
               Axis axis) {
        std::int64_t parts = 0;
        if (nb::try_cast(at.object, parts)) return split(x, parts, axis);
        return split(x, from_python<std::vector<Dim>>(at.object), axis);
      }),
      "x"_a, "at"_a, "axis"_a = 0,
      "Cuts an axis into a number of equal parts, or at a list of positions.");
  module.def("flip", adapt([](Arg x, const std::optional<Axes>& axes) {
               return flip(x, or_every_axis(axes, x.value));
             }),
             "x"_a, "axis"_a = nb::none(), "Reverses the order along these axes, or along all.");
  module.def("roll", adapt(roll), "x"_a, "shift"_a, "axis"_a,
             "Moves element i to i + shift, and wraps around.");
  module.def("tile", adapt([](Arg x, const Dims& repeats) { return tile(x, repeats.items); }),
             "x"_a, "repeats"_a, "Copies of x side by side, counted from the last axis.");
  module.def("tril", adapt(tril), "x"_a, "diagonal"_a = 0, "Zeroes what lies above a diagonal.");
  module.def("triu", adapt(triu), "x"_a, "diagonal"_a = 0, "Zeroes what lies below a diagonal.");
}

void bind_indexing(nb::module_& module) {
  def_both(module, "take", adapt([](Arg x, Arg indices, std::optional<Axis> axis) {
             // NumPy's default would flatten x, and that of C++ is axis 0.
             if (!axis && x.value.dims().size() > 1)
               throw Error("take: name the `axis`, since x has several");
             return take(x, indices, axis.value_or(0));
           }),
           "indices"_a, "axis"_a = nb::none(),
           "Looks up each index along an axis. One outside [0, n) fails the call.");
  module.def("take_along_axis", adapt(take_along_axis), "table"_a, "indices"_a, "axis"_a,
             "Picks one element along the axis for each index. `indices` has the table's axes.");
  module.def("index", adapt([](Arg table, const Exprs& indices) { return index(table, indices); }),
             "table"_a, "indices"_a, "table[i, j, ...], with one array for each leading axis.");
  module.def("one_hot", adapt(one_hot), "indices"_a, "classes"_a, "dtype"_a = "float32",
             "Adds a last axis that is 1 at the index, and else 0.");
  module.def(
      "scatter", adapt(scatter), "table"_a, "indices"_a, "values"_a, "axis"_a,
      "The table, with `values` put where take_along_axis would pick. The last repeat wins.");
  module.def("scatter_add", adapt(scatter_add), "table"_a, "indices"_a, "values"_a, "axis"_a,
             "The table, with `values` added where take_along_axis would pick.");
  module.def("bincount", adapt([](Arg indices, Dim length, const Maybe& weights) {
               return weights ? bincount(indices, length, *weights) : bincount(indices, length);
             }),
             "indices"_a, "length"_a, "weights"_a = nb::none(),
             "How often each of 0 to length - 1 occurs, or the sum of its weights.");

  nb::class_<AllToAll>(module, "AllToAll", "Sends rows to places, such as experts, and back.")
      .def("send", adapt([](const AllToAll& self, Arg x) { return self.send(x); }), "x"_a,
           "Returns the rows of x that each place gets, in batch order.")
      .def("send_back",
           adapt([](const AllToAll& self, const Exprs& parts) { return self.send_back(parts); }),
           "parts"_a, "Takes one value for each place, and returns its rows to where they were.");
  module.def("all_to_all", adapt(all_to_all), "destinations"_a, "places"_a,
             "Plans to send each row to its place. A row whose place is -1 goes nowhere.");
}

void bind_sources(nb::module_& module) {
  module.def("full", adapt([](const Dims& shape, Operand value, DType dtype) {
               return full(shape.items, value, dtype);
             }),
             "shape"_a, "value"_a, "dtype"_a = "float32", "One value in every element.");
  module.def("arange", adapt([](Dim count, DType dtype) { return arange(count, dtype); }),
             "count"_a, nb::kw_only(), "dtype"_a = "int64",
             "0, 1, 2 and so on. arange(rows) numbers the rows of the whole batch.");
  module.def("extent", adapt([](Dim dim, DType dtype) { return extent(dim, dtype); }), "dim"_a,
             "dtype"_a = "int64", "The length of a Dim, as a scalar.");
  module.def("uniform",
             adapt([](const Dims& shape, DType dtype) { return uniform(shape.items, dtype); }),
             "shape"_a, "dtype"_a = "float32", "Random numbers in [0, 1), new at each call.");
  module.def("normal",
             adapt([](const Dims& shape, DType dtype) { return normal(shape.items, dtype); }),
             "shape"_a, "dtype"_a = "float32", "Random numbers of mean 0 and variance 1.");
  module.def("randint",
             adapt([](std::int64_t low, std::int64_t high, const Dims& shape, DType dtype) {
               return randint(low, high, shape.items, dtype);
             }),
             "low"_a, "high"_a, "shape"_a, "dtype"_a = "int64", "Random integers in [low, high).");
  module.def("categorical", adapt(categorical), "logits"_a, "axis"_a = -1,
             "Draws a position along the axis, with the probabilities softmax(logits).");
  module.def("dropout", adapt(dropout), "x"_a, "probability"_a,
             "Zeroes each element with this probability, and scales the rest to keep the mean.");
}

}  // namespace

void bind_ops(nb::module_& module) {
  for (const auto bind : {bind_elementwise, bind_reductions, bind_products_and_norms, bind_loops,
                          bind_movement, bind_indexing, bind_sources})
    bind(module);
}

}  // namespace tutti::python
