// Reductions, searches, products and losses.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "test/ops/op_cases.hpp"

namespace tutti::test {
namespace {

using std::int64_t;

double total(const Line& x) { return std::accumulate(x.begin(), x.end(), 0.0); }
double product(const Line& x) {
  return std::accumulate(x.begin(), x.end(), 1.0, std::multiplies());
}
double average(const Line& x) { return total(x) / static_cast<double>(x.size()); }

double variance(const Line& x) {
  Line squares = x;
  for (double& value : squares) value = std::pow(value - average(x), 2);
  return average(squares);
}

double log_of_sum(const Line& x) {
  Line powers = x;
  for (double& value : powers) value = std::exp(value);
  return std::log(total(powers));
}

DType widened(DType dtype) {
  return dtype == DType::boolean || dtype == DType::u8 ? DType::i64 : dtype;
}

void add_scans(OpCases& table) {
  for (const int axis : {0, 1, 2}) {
    const auto expect = [=](Tensors x) {
      return tabulate(x[0].shape, [&](Index at) {
        double so_far = 0;
        for (; at[axis] >= 0; --at[axis]) so_far += x[0][at];
        return so_far;
      });
    };
    table.push_back({"cumsum, along axis " + std::to_string(axis),
                     axis == 0 ? any_dtype : floats,
                     {{{batch, 2, 3}}},
                     [=](Exprs x) { return cumsum(x[0], axis); },
                     expect,
                     widened});
  }
}

void add_reductions(OpCases& table) {
  const auto add = [&](const std::string& name, Expr (*whole)(Arg), Expr (*along)(Arg, Axes, bool),
                       const DTypes& dtypes, double (*f)(const Line&), OpInput in = {{batch, 2, 3}},
                       DType(*result)(DType) = OpCase{}.result) {
    table.push_back({name,
                     dtypes,
                     {in},
                     [=](Exprs x) { return whole(x[0]); },
                     [=](Tensors x) { return reduce(x[0], {0, 1, 2}, false, f); },
                     result});
    const std::pair<Shape, Shape> choices[] = {
        {{0}, {0}}, {{1}, {1}}, {{-1}, {2}}, {{2, 0}, {0, 2}}, {{1, 2}, {1, 2}}};
    for (const auto& [given, meant] : choices) {
      for (const bool keepdims : {false, true}) {
        table.push_back({name + ", from axis " + std::to_string(meant[0]) + " to " +
                             std::to_string(meant.back()) + (keepdims ? ", kept" : ""),
                         keepdims ? floats : dtypes,
                         {in},
                         [=](Exprs x) { return along(x[0], given, keepdims); },
                         [=](Tensors x) { return reduce(x[0], meant, keepdims, f); },
                         result});
      }
    }
  };
  add("sum", sum, sum, any_dtype, total, {{batch, 2, 3}}, widened);
  add("prod", prod, prod, any_dtype, product, {{batch, 2, 3}, 0.6, 1.6}, widened);
  add("max", max, max, any_dtype, [](const Line& x) { return std::ranges::max(x); });
  add("min", min, min, any_dtype, [](const Line& x) { return std::ranges::min(x); });
  add("mean", mean, mean, floats, average);
  add("var", var, var, floats, variance);
  add("logsumexp", logsumexp, logsumexp, floats, log_of_sum);
  table.push_back({"sum, of nothing",
                   numbers,
                   {{{batch, 0}}},
                   [](Exprs x) { return sum(x[0], 1); },
                   [](Tensors x) { return reduce(x[0], {1}, false, total); },
                   widened});
  table.push_back({"prod, with negative factors",
                   numbers,
                   {{{batch, 3}}},
                   [](Exprs x) { return prod(x[0], 1); },
                   [](Tensors x) { return reduce(x[0], {1}, false, product); },
                   widened});
}

// The positions along `axis` of a [batch, 4, 3] tensor, from the largest element down.
Tensor ranking(const Tensor& x, int axis, int64_t k, double sign) {
  Shape shape = x.shape;
  shape[axis] = k;
  return tabulate(shape, [&](Index at) {
    const int64_t place = at[axis];
    const auto value = [&](int64_t j) {
      at[axis] = j;
      return std::pair(sign * x[at], -j);
    };
    Shape order(x.shape[axis]);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, std::greater(), value);
    return static_cast<double>(order[place]);
  });
}

void add_searches(OpCases& table) {
  const OpInput in{{batch, 4, 3}};
  for (const int axis : {1, 2}) {
    const std::string note = ", axis " + std::to_string(axis);
    table.push_back(
        {"argmax" + note,
         any_dtype,
         {in},
         [=](Exprs x) { return argmax(x[0], axis); },
         [=](Tensors x) { return reduce(ranking(x[0], axis, 1, 1), {axis}, false, total); },
         always<DType::i64>});
    table.push_back({"argmin" + note,
                     any_dtype,
                     {in},
                     [=](Exprs x) { return argmin(x[0], axis - 3, true); },
                     [=](Tensors x) { return ranking(x[0], axis, 1, -1); },
                     always<DType::i64>});
    table.push_back({"top_k, indices" + note,
                     numbers,
                     {in},
                     [=](Exprs x) { return top_k(x[0], 3, axis).indices; },
                     [=](Tensors x) { return ranking(x[0], axis, 3, 1); },
                     always<DType::i64>});
    table.push_back({"top_k, values" + note,
                     numbers,
                     {in},
                     [=](Exprs x) { return top_k(x[0], 2, axis).values; },
                     [=](Tensors x) {
                       const Tensor places = ranking(x[0], axis, 2, 1);
                       return tabulate(places.shape, [&](Index at) {
                         at[axis] = static_cast<int64_t>(places[at]);
                         return x[0][at];
                       });
                     }});
  }
}

// Lays the operands out as [..., m, k, 1] and [..., 1, k, n], multiplies them, and sums over k.
Tensor matrix_product(Tensor a, Tensor b) {
  const bool row = a.shape.size() == 1;
  const bool column = b.shape.size() == 1;
  if (row) a.shape.insert(a.shape.begin(), 1);
  if (column) b.shape.push_back(1);
  a.shape.push_back(1);
  b.shape.insert(b.shape.end() - 2, 1);
  const Tensor terms = zip({a, b}, product);
  const auto k = std::ssize(terms.shape) - 2;
  return reduce(terms, {row ? k - 1 : k, k, column ? k + 1 : k}, false, total);
}

Tensor flipped(const Tensor& x) {
  return tabulate({x.shape[1], x.shape[0]}, [&](Index at) { return x[{at[1], at[0]}]; });
}

void add_products(OpCases& table) {
  const DTypes dtypes{DType::i32, DType::i64, DType::f32, DType::f64};
  const struct {
    const char* note;
    Shape a, b;
  } forms[] = {
      {"matrices", {batch, 3}, {3, 2}},           {"vectors", {batch}, {batch}},
      {"matrix by vector", {batch, 3}, {3}},      {"vector by matrix", {batch}, {batch, 2}},
      {"stacks", {batch, 2, 3}, {batch, 3, 2}},   {"stack by matrix", {batch, 2, 3}, {3, 2}},
      {"matrix by stack", {2, 3}, {batch, 3, 2}}, {"vector by stack", {3}, {batch, 3, 2}},
      {"stack by vector", {batch, 2, 3}, {3}},    {"broadcast stacks", {batch, 1, 2, 3}, {2, 3, 1}},
      {"nothing to sum", {batch, 0}, {0, 2}}};
  for (const auto& form : forms) {
    table.push_back({std::string("matmul, ") + form.note,
                     dtypes,
                     {{form.a, -2, 2}, {form.b, -2, 2}},
                     [](Exprs x) { return matmul(x[0], x[1]); },
                     [](Tensors x) { return matrix_product(x[0], x[1]); }});
  }
  table.push_back({"matmul, by a transpose",
                   dtypes,
                   {{{batch, 3}}, {{2, 3}}},
                   [](Exprs x) { return matmul(x[0], transpose(x[1])); },
                   [](Tensors x) { return matrix_product(x[0], flipped(x[1])); }});
  table.push_back({"matmul, of a transpose",
                   dtypes,
                   {{{batch, 3}}, {{batch, 2}}},
                   [](Exprs x) { return matmul(transpose(x[0]), x[1]); },
                   [](Tensors x) { return matrix_product(flipped(x[0]), x[1]); }});
  table.push_back({"matmul, of two transposes",
                   dtypes,
                   {{{3, 2}}, {{batch, 3}}},
                   [](Exprs x) { return matmul(transpose(x[0]), transpose(x[1])); },
                   [](Tensors x) { return matrix_product(flipped(x[0]), flipped(x[1])); }});
}

Tensor log_probabilities(const Tensor& x, int64_t axis) {
  return zip({x, reduce(x, {axis}, true, log_of_sum)}, [](const Line& e) { return e[0] - e[1]; });
}

void add_losses(OpCases& table) {
  for (const int axis : {0, 1, 2}) {
    const std::string note = ", axis " + std::to_string(axis);
    const OpInput in{{batch, 2, 3}};
    table.push_back({"log_softmax" + note,
                     floats,
                     {in},
                     [=](Exprs x) { return log_softmax(x[0], axis); },
                     [=](Tensors x) { return log_probabilities(x[0], axis); }});
    table.push_back({"softmax" + note,
                     floats,
                     {in},
                     [=](Exprs x) { return softmax(x[0], axis - 3); },
                     [=](Tensors x) {
                       return zip({log_probabilities(x[0], axis)},
                                  [](const Line& e) { return std::exp(e[0]); });
                     }});
  }
  for (const DType label : integers) {
    for (const Shape& shape : {Shape{batch, 4}, Shape{batch, 2, 4}}) {
      table.push_back({"cross_entropy",
                       floats,
                       {{shape}, {{shape.begin(), shape.end() - 1}, 0, 3, label}},
                       [](Exprs x) { return cross_entropy(x[0], x[1]); },
                       [](Tensors x) {
                         const Tensor logs = log_probabilities(x[0], std::ssize(x[1].shape));
                         return tabulate(x[1].shape, [&](Index at) {
                           at.push_back(static_cast<int64_t>(x[1][at]));
                           return -logs[at];
                         });
                       }});
    }
  }
}

}  // namespace

void add_axis_cases(OpCases& table) {
  add_reductions(table);
  add_scans(table);
  add_searches(table);
  add_products(table);
  add_losses(table);
}

}  // namespace tutti::test
