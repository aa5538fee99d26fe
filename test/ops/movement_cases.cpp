// Movement, indexing, and values from nothing.
#include "test/ops/op_cases.hpp"

namespace tutti::test {
namespace {

using std::int64_t;
using std::nullopt;
using At = const Index&;
constexpr int64_t n = batch_size;

// A case whose result has `shape`, and `element(inputs, position)` at each position.
void add(OpCases& table, const char* name, const std::vector<OpInput>& inputs, Expr (*build)(Exprs),
         const Shape& shape, double (*element)(Tensors, At), const DTypes& dtypes = any_dtype) {
  table.push_back({name, dtypes, inputs, build, [=](Tensors x) {
                     return tabulate(shape, [&](At i) { return element(x, i); });
                   }});
}

int64_t whole(double index) { return static_cast<int64_t>(index); }

void add_reshapes(OpCases& table) {
  const auto same_data = [&](const char* name, Expr (*build)(Exprs), const Shape& shape) {
    table.push_back({name, any_dtype, {{{batch, 2, 1, 3}}}, build, [=](Tensors x) {
                       return Tensor{shape, x[0].data};
                     }});
  };
  same_data("reshape", [](Exprs x) { return reshape(x[0], {x[0].dims()[0], 3, 2}); }, {n, 3, 2});
  same_data("reshape, finding the rows", [](Exprs x) { return reshape(x[0], {-1, 6}); }, {n, 6});
  same_data("reshape, into the rows", [](Exprs x) { return reshape(x[0], {-1, 2}); }, {3 * n, 2});
  same_data("flatten", [](Exprs x) { return flatten(x[0]); }, {6 * n});
  same_data("flatten, from an axis", [](Exprs x) { return flatten(x[0], 1); }, {n, 6});
  same_data("expand_dims, first", [](Exprs x) { return expand_dims(x[0], 0); }, {1, n, 2, 1, 3});
  same_data("expand_dims, last", [](Exprs x) { return expand_dims(x[0], -1); }, {n, 2, 1, 3, 1});
  same_data("squeeze", [](Exprs x) { return squeeze(x[0], -2); }, {n, 2, 3});
}

void add_views(OpCases& t) {
  const OpInput cube{{batch, 2, 3}};
  const OpInput wide{{batch, 7}};
  add(
      t, "transpose", {cube}, [](Exprs x) { return transpose(x[0]); }, {3, 2, n},
      [](Tensors x, At i) { return x[0][{i[2], i[1], i[0]}]; });
  add(
      t, "transpose, by a cycle", {cube}, [](Exprs x) { return transpose(x[0], {-1, 0, 1}); },
      {3, n, 2}, [](Tensors x, At i) { return x[0][{i[1], i[2], i[0]}]; });
  add(
      t, "transpose, then flattened", {cube},
      [](Exprs x) { return flatten(transpose(x[0], {0, 2, 1}), 1); }, {n, 6},
      [](Tensors x, At i) { return x[0][{i[0], i[1] % 2, i[1] / 2}]; });
  add(
      t, "broadcast_to", {{{batch, 1}}},
      [](Exprs x) { return broadcast_to(x[0], {2, x[0].dims()[0], 3}); }, {2, n, 3},
      [](Tensors x, At i) { return x[0][i]; });
  add(
      t, "broadcast_to, along the rows", {{{3}}, {{batch, 3}}},
      [](Exprs x) { return broadcast_to(x[0], x[1].dims()); }, {n, 3},
      [](Tensors x, At i) { return x[0][i]; });
  add(
      t, "slice", {wide}, [](Exprs x) { return slice(x[0], 1, 2, -1); }, {n, 4},
      [](Tensors x, At i) { return x[0][{i[0], i[1] + 2}]; });
  add(
      t, "slice, stepped past the end", {wide}, [](Exprs x) { return slice(x[0], -1, 1, 100, 4); },
      {n, 2}, [](Tensors x, At i) { return x[0][{i[0], 1 + 4 * i[1]}]; });
  add(
      t, "slice, reversed", {wide}, [](Exprs x) { return slice(x[0], 1, nullopt, nullopt, -1); },
      {n, 7}, [](Tensors x, At i) { return x[0][{i[0], 6 - i[1]}]; });
  add(
      t, "slice, stepped backwards", {wide}, [](Exprs x) { return slice(x[0], 1, -2, 0, -2); },
      {n, 3}, [](Tensors x, At i) { return x[0][{i[0], 5 - 2 * i[1]}]; });
  add(
      t, "slice, of a slice", {wide},
      [](Exprs x) { return slice(slice(x[0], 1, 5, nullopt, -1), 1, 1, nullopt, 2); }, {n, 3},
      [](Tensors x, At i) { return x[0][{i[0], 4 - 2 * i[1]}]; });
  add(
      t, "slice, first axis", {{{4, 3}}}, [](Exprs x) { return slice(x[0], 0, -3); }, {3, 3},
      [](Tensors x, At i) { return x[0][{i[0] + 1, i[1]}]; });
  add(t, "slice, empty", {wide}, [](Exprs x) { return slice(x[0], 1, 5, 2); }, {n, 0}, nullptr);
}

void add_joins(OpCases& t) {
  add(
      t, "concatenate", {{{2, 3}}, {{0, 3}}, {{1, 3}}}, [](Exprs x) { return concatenate(x); },
      {3, 3}, [](Tensors x, At i) { return i[0] < 2 ? x[0][i] : x[2][i]; });
  add(
      t, "concatenate, with a repeat", {{{batch, 2, 2}}, {{batch, 1, 2}}},
      [](Exprs x) { return concatenate({x[0], x[1], x[0]}, -2); }, {n, 5, 2},
      [](Tensors x, At i) { return i[1] == 2 ? x[1][i] : x[0][{i[0], i[1] % 3, i[2]}]; });
  add(
      t, "stack", {{{batch, 3}}, {{batch, 3}}}, [](Exprs x) { return stack(x); }, {2, n, 3},
      [](Tensors x, At i) { return x[i[0]][i]; });
  add(
      t, "stack, last", {{{batch, 3}}, {{batch, 3}}}, [](Exprs x) { return stack(x, -1); },
      {n, 3, 2}, [](Tensors x, At i) { return x[i[2]][{i[0], i[1]}]; });
  add(
      t, "pad", {{{batch, 3}}}, [](Exprs x) { return pad(x[0], {{0, 0}, {2, 1}}); }, {n, 6},
      [](Tensors x, At i) { return i[1] < 2 || i[1] > 4 ? 0 : x[0][{i[0], i[1] - 2}]; });
  add(
      t, "pad, with a value", {{{2, 3}}, {{}}},
      [](Exprs x) { return pad(x[0], {{1, 0}, {0, 2}}, x[1]); }, {3, 5},
      [](Tensors x, At i) { return i[0] < 1 || i[1] > 2 ? x[1][{}] : x[0][{i[0] - 1, i[1]}]; });
}

void add_indexing(OpCases& t, DType index) {
  const DTypes& dtypes = index == DType::i64 ? any_dtype : floats;
  add(
      t, "take, as an embedding", {{{4, 3}}, {{batch, 2}, 0, 3, index}},
      [](Exprs x) { return take(x[0], x[1]); }, {n, 2, 3},
      [](Tensors x, At i) { return x[0][{whole(x[1][{i[0], i[1]}]), i[2]}]; }, dtypes);
  add(
      t, "take, of columns", {{{batch, 3, 2}}, {{4}, 0, 2, index}},
      [](Exprs x) { return take(x[0], x[1], 1); }, {n, 4, 2},
      [](Tensors x, At i) { return x[0][{i[0], whole(x[1][{i[1]}]), i[2]}]; }, dtypes);
  add(
      t, "take, by a scalar", {{{batch, 3}}, {{}, 0, 2, index}},
      [](Exprs x) { return take(x[0], x[1], -1); }, {n},
      [](Tensors x, At i) { return x[0][{i[0], whole(x[1][{}])}]; }, dtypes);
  add(
      t, "take_along_axis", {{{batch, 3, 2}}, {{batch, 4, 2}, 0, 2, index}},
      [](Exprs x) { return take_along_axis(x[0], x[1], 1); }, {n, 4, 2},
      [](Tensors x, At i) { return x[0][{i[0], whole(x[1][i]), i[2]}]; }, dtypes);
  add(
      t, "one_hot", {{{batch, 2}, 0, 3, index}, {{}}},
      [](Exprs x) { return one_hot(x[0], 4, x[1].dtype()); }, {n, 2, 4},
      [](Tensors x, At i) -> double { return whole(x[0][{i[0], i[1]}]) == i[2]; }, dtypes);
}

// The input gives only its extent and its dtype.
void add_sources(OpCases& t) {
  const OpInput like{{batch}};
  add(
      t, "full", {like}, [](Exprs x) { return full({x[0].dims()[0], 2}, 7, x[0].dtype()); }, {n, 2},
      [](Tensors, At) { return 7.0; }, numbers);
  add(
      t, "full, of a value", {{{}}}, [](Exprs x) { return full({2, 3}, x[0], x[0].dtype()); },
      {2, 3}, [](Tensors x, At) { return x[0][{}]; });
  add(
      t, "arange", {like}, [](Exprs x) { return arange(x[0].dims()[0], x[0].dtype()); }, {n},
      [](Tensors, At i) { return static_cast<double>(i[0]); }, numbers);
  add(
      t, "arange, of a multiple", {like},
      [](Exprs x) { return arange(x[0].dims()[0] * 3, x[0].dtype()); }, {3 * n},
      [](Tensors, At i) { return static_cast<double>(i[0]); }, numbers);
  add(
      t, "extent", {like}, [](Exprs x) { return extent(x[0].dims()[0] * 2, x[0].dtype()); }, {},
      [](Tensors, At) { return 2.0 * n; }, {DType::i32, DType::i64, DType::f32, DType::f64});
}

void add_spreading(OpCases& table) {
  table.push_back({"end_stage",
                   floats,
                   {{{batch, 3}}},
                   [](Exprs x) { return end_stage(square(end_stage(sin(x[0])))) * x[0]; },
                   [](Tensors x) {
                     return zip(x,
                                [](const Line& e) { return std::pow(std::sin(e[0]), 2) * e[0]; });
                   }});
  table.push_back({.name = "all_to_all",
                   .dtypes = {DType::i64, DType::f32, DType::f64},
                   .inputs = {{{batch, 3}}, {{batch, 1}, -1, 1, DType::i32}},
                   .build =
                       [](Exprs x) {
                         const AllToAll exchange = all_to_all(squeeze(x[1], 1), 2);
                         const std::vector<Expr> parts = exchange.send(x[0]);
                         return exchange.send_back({square(parts[0]), -parts[1]});
                       },
                   .expect =
                       [](Tensors x) {
                         return zip(x, [](const Line& e) {
                           return e[1] < 0 ? 0 : e[1] == 0 ? e[0] * e[0] : -e[0];
                         });
                       },
                   .needs_rows = true});
}

}  // namespace

void add_movement_cases(OpCases& table) {
  add_reshapes(table);
  add_views(table);
  add_joins(table);
  for (const DType index : integers) add_indexing(table, index);
  add_sources(table);
  add_spreading(table);
}

}  // namespace tutti::test
