// Sorting, running products, any and all, and the ops that rearrange elements by position.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "test/ops/op_cases.hpp"

namespace tutti::test {
namespace {

using std::int64_t;

const DTypes some_dtypes{DType::boolean, DType::i32, DType::f32, DType::f64};

DType widened_dtype(DType dtype) { return dtype == DType::boolean ? DType::i64 : dtype; }

// `element` gets the line through each position, and where on that line the position is.
Tensor along_lines(const Tensor& x, int axis,
                   const std::function<double(const Line&, int64_t)>& element) {
  return tabulate(x.shape, [&](Index at) {
    const int64_t own = at[axis];
    Line line;
    for (at[axis] = 0; at[axis] < x.shape[axis]; ++at[axis]) line.push_back(x[at]);
    return element(line, own);
  });
}

// Inserts each position after all that do not sort behind it.
Shape stable_order(const Line& line, bool descending) {
  Shape order;
  for (int64_t j = 0; j < std::ssize(line); ++j) {
    const auto behind = [&](int64_t i) {
      return descending ? line[i] < line[j] : line[i] > line[j];
    };
    order.insert(std::ranges::find_if(order, behind), j);
  }
  return order;
}

void add_sorts_and_products(OpCases& table) {
  for (const int axis : {1, 2}) {
    const bool descending = axis == 2;
    const std::string note = descending ? ", descending" : ", along a name";
    const OpInput in{.shape = {batch, 3, 2}, .low = -2, .high = 2, .named_axis = 1};
    table.push_back({"sort" + note,
                     some_dtypes,
                     {in},
                     [=](Exprs x) { return sort(x[0], axis, descending); },
                     [=](Tensors x) {
                       return along_lines(x[0], axis, [=](const Line& line, int64_t j) {
                         return line[stable_order(line, descending)[j]];
                       });
                     }});
    table.push_back({"argsort" + note,
                     any_dtype,
                     {in},
                     [=](Exprs x) { return argsort(x[0], axis, descending); },
                     [=](Tensors x) {
                       return along_lines(x[0], axis, [=](const Line& line, int64_t j) -> double {
                         return stable_order(line, descending)[j];
                       });
                     },
                     always<DType::i64>});
  }
  table.push_back({"cumprod",
                   some_dtypes,
                   {{.shape = {batch, 3, 2}, .low = -1.6, .high = 1.6, .named_axis = 1}},
                   [](Exprs x) { return cumprod(x[0], 1); },
                   [](Tensors x) {
                     return along_lines(x[0], 1, [](const Line& line, int64_t j) {
                       return std::reduce(line.begin(), line.begin() + j + 1, 1.0,
                                          std::multiplies());
                     });
                   },
                   widened_dtype});
}

void add_any_and_all(OpCases& table) {
  const auto some = [](const Line& e) -> double {
    return std::ranges::count(e, 0) < std::ssize(e);
  };
  const auto every = [](const Line& e) -> double { return std::ranges::count(e, 0) == 0; };
  const auto add = [&](const char* name, Expr (*build)(Exprs), const Shape& axes, bool keepdims,
                       double (*fold)(const Line&)) {
    table.push_back({name,
                     some_dtypes,
                     {{{batch, 2}, 0, 1}},
                     build,
                     [=](Tensors x) { return reduce(x[0], axes, keepdims, fold); },
                     always<DType::boolean>});
  };
  add("any", [](Exprs x) { return any(x[0]); }, {0, 1}, false, some);
  add("any, of each row", [](Exprs x) { return any(x[0], -1, true); }, {1}, true, some);
  add("all", [](Exprs x) { return all(x[0]); }, {0, 1}, false, every);
  add("all, of each row", [](Exprs x) { return all(x[0], 1); }, {1}, false, every);
}

void add_rearrangements(OpCases& table) {
  // The input is [batch, 4, 3]. `source` moves a position of the result to where it comes from, or
  // returns false for a zero.
  const auto add = [&](const char* name, Expr (*build)(Exprs), const Shape& shape,
                       bool (*source)(Index&), std::optional<int> named_axis = {}) {
    table.push_back({name,
                     some_dtypes,
                     {{.shape = {batch, 4, 3}, .named_axis = named_axis}},
                     build,
                     [=](Tensors x) {
                       return tabulate({batch_size, shape[0], shape[1]},
                                       [&](Index at) { return source(at) ? x[0][at] : 0; });
                     }});
  };
  add(
      "split, equally", [](Exprs x) { return split(x[0], 2, 1).at(1); }, {2, 3},
      [](Index& at) { return at[1] += 2, true; });
  add(
      "split, at one position", [](Exprs x) { return split(x[0], {1}, -1).at(1); }, {4, 2},
      [](Index& at) { return at[2] += 1, true; });
  add(
      "split, a name", [](Exprs x) { return split(tile(x[0], {2, 1}), 2, 1).at(1); }, {4, 3},
      [](Index&) { return true; }, 1);
  add(
      "flip", [](Exprs x) { return flip(x[0], {1, -1}); }, {4, 3},
      [](Index& at) { return at[1] = 3 - at[1], at[2] = 2 - at[2], true; }, 1);
  add(
      "roll", [](Exprs x) { return roll(roll(x[0], -7, 1), 4, 2); }, {4, 3},
      [](Index& at) { return at[1] = (at[1] + 7) % 4, at[2] = (at[2] + 2) % 3, true; }, 1);
  add(
      "tile", [](Exprs x) { return tile(x[0], {2, 2}); }, {8, 6},
      [](Index& at) { return at[1] %= 4, at[2] %= 3, true; }, 1);
  add(
      "tril", [](Exprs x) { return tril(x[0], -1); }, {4, 3},
      [](Index& at) { return at[2] < at[1]; }, 1);
  add("triu", [](Exprs x) { return triu(x[0]); }, {4, 3}, [](Index& at) { return at[2] >= at[1]; });
  add(
      "pad, reflecting",
      [](Exprs x) { return pad(x[0], {{0, 0}, {0, 1}, {4, 1}}, PadMode::reflect); }, {5, 8},
      [](Index& at) {
        at = {at[0], Shape{0, 1, 2, 3, 2}[at[1]], Shape{0, 1, 2, 1, 0, 1, 2, 1}[at[2]]};
        return true;
      });
  add(
      "pad, replicating",
      [](Exprs x) { return pad(x[0], {{0, 0}, {0, 0}, {2, 1}}, PadMode::replicate); }, {4, 6},
      [](Index& at) { return at[2] = Shape{0, 0, 0, 1, 2, 2}[at[2]], true; }, 1);
}

}  // namespace

void add_ordering_cases(OpCases& table) {
  add_sorts_and_products(table);
  add_any_and_all(table);
  add_rearrangements(table);
}

}  // namespace tutti::test
