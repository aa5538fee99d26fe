// Linear algebra. The expected values all come from determinants, expanded by cofactors.
#include <cmath>

#include "test/ops/op_cases.hpp"

namespace tutti::test {
namespace {

using Square = std::vector<Line>;

double determinant(const Square& a);

double cofactor(Square a, std::int64_t row, std::int64_t column) {
  a.erase(a.begin() + row);
  for (Line& line : a) line.erase(line.begin() + column);
  return (row + column) % 2 == 0 ? determinant(a) : -determinant(a);
}

double determinant(const Square& a) {
  double total = a.empty() ? 1 : 0;
  for (std::int64_t j = 0; j < std::ssize(a); ++j) total += a[0][j] * cofactor(a, 0, j);
  return total;
}

// The inputs are noise. These two add the diagonal 2, 4, 6, after making it symmetric if asked.
Expr conditioned(const Expr& x, bool symmetric = false) {
  const Expr at = arange(x.dims().back(), x.dtype());
  return (symmetric ? 0.5 * (x + transpose(x, {0, 2, 1})) : x) +
         where(equal(expand_dims(at, 1), at), 2 * at + 2, 0);
}

// `at` is the position of the matrix in its stack.
Square conditioned(const Tensor& x, Index at, bool symmetric = false) {
  const std::int64_t n = x.shape.back();
  const auto element = [&](std::int64_t i, std::int64_t j) {
    at.insert(at.end(), {i, j});
    const double value = x[at];
    at.resize(at.size() - 2);
    return value;
  };
  Square a(n, Line(n));
  for (std::int64_t i = 0; i < n; ++i) {
    for (std::int64_t j = 0; j < n; ++j)
      a[i][j] = symmetric ? (element(i, j) + element(j, i)) / 2 : element(i, j);
    a[i][i] += 2.0 * static_cast<double>(i) + 2;
  }
  return a;
}

// Cramer's rule.
Tensor solution(const Tensor& matrices, const Tensor& sides, const Shape& shape) {
  return tabulate(shape, [&](Index at) {
    const Square a = conditioned(matrices, {at.begin(), at.end() - 2});
    const std::int64_t unknown = at.end()[-2];
    Square replaced = a;
    for (std::int64_t i = 0; i < std::ssize(a); ++i) {
      at.end()[-2] = i;
      replaced[i][unknown] = sides[at];
    }
    return determinant(replaced) / determinant(a);
  });
}

// The determinant of the first `size` rows and columns, with `row` in place of the last of those.
double leading_minor(Square a, std::int64_t size, std::int64_t row) {
  if (size == 0) return 1;
  a[size - 1] = a[row];
  a.resize(size);
  for (Line& line : a) line.resize(size);
  return determinant(a);
}

Square shifted(Square a, double by) {
  for (std::size_t i = 0; i < a.size(); ++i) a[i][i] -= by;
  return a;
}

// By Gershgorin's theorem, eigenvalue k is the only one within 1 of 2 k + 2. Newton's method finds
// it from the diagonal, with the derivative of the determinant from the cofactors.
double eigenvalue(const Square& a, std::int64_t k) {
  double value = a[k][k];
  for (int step = 0; step < 6; ++step) {
    const Square rest = shifted(a, value);
    double slope = 0;
    for (std::int64_t i = 0; i < std::ssize(a); ++i) slope += cofactor(rest, i, i);
    value += determinant(rest) / slope;
  }
  return value;
}

// The cofactors of a row of a - w I are a multiple of the eigenvector, whose largest is element k.
double eigenvector_element(const Square& a, std::int64_t i, std::int64_t k) {
  const Square rest = shifted(a, eigenvalue(a, k));
  double length = 0;
  for (std::int64_t j = 0; j < std::ssize(a); ++j)
    length = std::hypot(length, cofactor(rest, k, j));
  return cofactor(rest, k, i) / std::copysign(length, cofactor(rest, k, k));
}

OpInput noise(Shape shape, std::optional<int> named_axis = {}) {
  return {.shape = std::move(shape), .low = -0.3, .high = 0.3, .named_axis = named_axis};
}

void add_solves(OpCases& table) {
  const struct {
    const char* note;
    Shape a, b, result;
  } stacks[] = {{"stacks", {batch, 3, 3}, {batch, 3, 2}, {batch_size, 3, 2}},
                {"one matrix for all", {3, 3}, {batch, 3, 2}, {batch_size, 3, 2}},
                {"one side for all", {batch, 2, 2}, {2, 3}, {batch_size, 2, 3}},
                {"both broadcast", {3, 2, 2}, {batch, 1, 2, 1}, {batch_size, 3, 2, 1}}};
  for (const auto& c : stacks) {
    table.push_back(
        {.name = std::string("solve, ") + c.note,
         .dtypes = floats,
         .inputs = {noise(c.a), {c.b}},
         .build = [](Exprs x) { return solve(conditioned(x[0]), x[1]); },
         .expect = [shape = c.result](Tensors x) { return solution(x[0], x[1], shape); }});
  }
  table.push_back({.name = "solve, a vector",
                   .dtypes = floats,
                   .inputs = {noise({batch, 2, 2}), {.shape = {2}, .named_axis = 0}},
                   .build = [](Exprs x) { return solve(conditioned(x[0]), x[1]); },
                   .expect =
                       [](Tensors x) {
                         return Tensor{
                             {batch_size, 2},
                             solution(x[0], {{2, 1}, x[1].data}, {batch_size, 2, 1}).data};
                       }});
}

}  // namespace

void add_linear_algebra_cases(OpCases& table) {
  add_solves(table);
  // The result has `axes` axes, and `element` gets a matrix and a position in its result.
  const auto add = [&](const char* name, bool symmetric, std::size_t axes, Expr (*op)(const Expr&),
                       double (*element)(const Square&, const Index&)) {
    table.push_back({.name = name,
                     .dtypes = floats,
                     .inputs = {noise({batch, 3, 3}, 1)},
                     .build = [=](Exprs x) { return op(conditioned(x[0], symmetric)); },
                     .expect =
                         [=](Tensors x) {
                           Shape shape = x[0].shape;
                           shape.resize(axes);
                           return tabulate(shape, [&](const Index& at) {
                             return element(conditioned(x[0], {at[0]}, symmetric), at);
                           });
                         }});
  };
  using X = const Expr&;
  using A = const Square&;
  using At = const Index&;
  add(
      "inverse", false, 3, [](X a) { return inverse(a); },
      [](A a, At at) { return cofactor(a, at[2], at[1]) / determinant(a); });
  add(
      "logdet", false, 1, [](X a) { return logdet(a); },
      [](A a, At /*at*/) { return std::log(determinant(a)); });
  add(
      "cholesky", true, 3, [](X a) { return cholesky(a); },
      [](A a, At at) {
        const std::int64_t i = at[1], j = at[2];
        if (j > i) return 0.0;
        return leading_minor(a, j + 1, i) /
               std::sqrt(leading_minor(a, j + 1, j) * leading_minor(a, j, j - 1));
      });
  add(
      "eigh, values", true, 2, [](X a) { return eigh(a).values; },
      [](A a, At at) { return eigenvalue(a, at[1]); });
  add(
      "eigh, vectors", true, 3, [](X a) { return eigh(a).vectors; },
      [](A a, At at) { return eigenvector_element(a, at[1], at[2]); });
}

}  // namespace tutti::test
