// Ops that name elements by subscripts or draw such: einsum, index, the scatters, random integers.
#include <algorithm>
#include <map>

#include "test/ops/op_cases.hpp"

namespace tutti::test {
namespace {

using std::int64_t;

const DTypes exact_and_floats{DType::i32, DType::f32, DType::f64};

// Einstein summation by one loop over all letters. `terms` ends with the result's.
Tensor summed_by_loops(const std::vector<std::string>& terms, Tensors x) {
  std::map<char, int64_t> extents;
  for (std::size_t i = 0; i < x.size(); ++i) {
    for (std::size_t axis = 0; axis < terms[i].size(); ++axis)
      extents[terms[i][axis]] = std::max(extents[terms[i][axis]], x[i].shape[axis]);
  }
  std::string letters = terms.back();
  Shape summed;
  for (const auto& [letter, extent] : extents) {
    if (letters.find(letter) != std::string::npos) continue;
    summed.push_back(std::ssize(letters));
    letters += letter;
  }
  Shape shape;
  for (const char letter : letters) shape.push_back(extents[letter]);
  const Tensor products = tabulate(shape, [&](const Index& at) {
    double product = 1;
    for (std::size_t i = 0; i < x.size(); ++i) {
      Index own;
      for (const char letter : terms[i]) own.push_back(at[letters.find(letter)]);
      product *= x[i][own];
    }
    return product;
  });
  return reduce(products, summed, false, [](const Line& line) {
    double total = 0;
    for (const double value : line) total += value;
    return total;
  });
}

void add_einsums(OpCases& table) {
  const auto add = [&](const std::string& subscripts, const std::vector<std::string>& terms,
                       const std::vector<Shape>& shapes, std::optional<int> named_axis = {}) {
    std::vector<OpInput> inputs(shapes.size());
    for (std::size_t i = 0; i < shapes.size(); ++i) inputs[i] = {shapes[i], -0.9, 0.9};
    inputs[0].named_axis = named_axis;
    table.push_back({"einsum, " + subscripts, exact_and_floats, inputs,
                     [=](Exprs x) { return einsum(subscripts, x); },
                     [=](Tensors x) { return summed_by_loops(terms, x); }});
  };
  add("bqd,bkd->bkq", {"bqd", "bkd", "bkq"}, {{batch, 2, 3}, {batch, 1, 3}}, 1);
  add("bti,btj->ij", {"bti", "btj", "ij"}, {{batch, 2, 2}, {batch, 2, 3}});
  add("bi, jk, ij -> b", {"bi", "jk", "ij", "b"}, {{batch, 2}, {3, 2}, {2, 3}}, 1);
  add("...ii,...j", {"abii", "bj", "abj"}, {{batch, 1, 2, 2}, {2, 3}});
  add("bi,bi->b", {"bi", "bi", "b"}, {{batch, 3}, {1, 3}});
  add("ba", {"ba", "ab"}, {{batch, 2}});
}

// The table, with each value written to, or added to, its place along `axis`.
Tensor scattered_by_loops(Tensors x, int axis, bool adds) {
  return tabulate(x[0].shape, [&](Index at) {
    double element = x[0][at];
    const auto own = static_cast<double>(at[axis]);
    for (at[axis] = 0; at[axis] < x[1].shape[axis]; ++at[axis]) {
      if (x[1][at] == own) element = (adds ? element : 0) + x[2][at];
    }
    return element;
  });
}

void add_scatters(OpCases& table) {
  const OpInput repeating{{batch, 4}, 0, 2, DType::i32, 1};
  const std::vector<OpInput> in_rows{
      {{batch, 3}}, repeating, {.shape = {batch, 4}, .named_axis = 1}};
  table.push_back({"scatter", any_dtype, in_rows,
                   [](Exprs x) { return scatter(x[0], x[1], x[2], 1); },
                   [](Tensors x) { return scattered_by_loops(x, 1, false); }});
  table.push_back(
      {"scatter, a number",
       exact_and_floats,
       {{{batch, 3}}, {{1, 2}, 0, 2, DType::u8}},
       [](Exprs x) { return scatter(x[0], x[1], 7, -1); },
       [](Tensors x) { return scattered_by_loops({x[0], x[1], {{}, {7}}}, 1, false); }});
  table.push_back({"scatter_add", exact_and_floats, in_rows,
                   [](Exprs x) { return scatter_add(x[0], x[1], x[2], 1); },
                   [](Tensors x) { return scattered_by_loops(x, 1, true); }});
  table.push_back({"scatter_add, of all rows",
                   exact_and_floats,
                   {{{3, 2}}, {{batch, 1}, 0, 2, DType::i64}, {{batch, 2}}},
                   [](Exprs x) { return scatter_add(x[0], x[1], x[2], 0); },
                   [](Tensors x) { return scattered_by_loops(x, 0, true); }});

  const auto by_bin = [](const Tensor& indices, const Tensor& weights) {
    Tensor sums{{4}, Line(4)};
    for (std::size_t i = 0; i < indices.data.size(); ++i)
      sums.data.at(static_cast<std::size_t>(indices.data[i])) +=
          weights.data[i % weights.data.size()];
    return sums;
  };
  table.push_back({"bincount",
                   integers,
                   {{{batch, 2}, 0, 2}},
                   [](Exprs x) { return bincount(x[0], 4); },
                   [=](Tensors x) { return by_bin(x[0], {{}, {1}}); },
                   always<DType::i64>});
  table.push_back({"bincount, with weights",
                   exact_and_floats,
                   {{{batch}, 0, 3, DType::i32}, {{batch}}},
                   [](Exprs x) { return bincount(x[0], 4, x[1]); },
                   [=](Tensors x) { return by_bin(x[0], x[1]); }});
}

void add_indexes(OpCases& table) {
  const auto whole = [](double value) { return static_cast<int64_t>(value); };
  table.push_back({"index",
                   exact_and_floats,
                   {{{3, 4, 2}}, {{batch, 1}, 0, 2, DType::u8}, {{2}, 0, 3, DType::i32}},
                   [](Exprs x) { return index(x[0], {x[1], x[2]}); },
                   [=](Tensors x) {
                     return tabulate({batch_size, 2, 2}, [&](Index at) {
                       return x[0][{whole(x[1][{at[0], 0}]), whole(x[2][{at[1]}]), at[2]}];
                     });
                   }});
  table.push_back(
      {"index, each row by its own number",
       exact_and_floats,
       {{.shape = {batch, 3, 2}, .named_axis = 1}, {{batch, 2}, 0, 2, DType::i64}},
       [](Exprs x) { return index(x[0], {expand_dims(arange(x[0].dims()[0]), 1), x[1]}); },
       [=](Tensors x) {
         return tabulate({batch_size, 2, 2}, [&](Index at) {
           return x[0][{at[0], whole(x[1][{at[0], at[1]}]), at[2]}];
         });
       }});
}

// These have only one possible outcome. distributions_test.cpp checks the others.
void add_certain_draws(OpCases& table) {
  table.push_back({"randint",
                   integers,
                   {{{batch, 2}}},
                   [](Exprs x) { return randint(7, 8, x[0].dims(), x[0].dtype()); },
                   [](Tensors x) { return zip(x, [](const Line&) { return 7.0; }); }});
  table.push_back({"categorical",
                   floats,
                   {{.shape = {batch, 3}, .named_axis = 1}},
                   [](Exprs x) { return categorical(x[0] * 1e9); },
                   [](Tensors x) {
                     return reduce(x[0], {1}, false, [](const Line& line) -> double {
                       return std::ranges::max_element(line) - line.begin();
                     });
                   },
                   always<DType::i64>});
}

}  // namespace

void add_subscript_cases(OpCases& table) {
  add_einsums(table);
  add_scatters(table);
  add_indexes(table);
  add_certain_draws(table);
}

}  // namespace tutti::test
