// The rules of linear algebra at their edges: bad matrices, signs, ties and named sizes.
#include <numbers>

#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {
namespace {

using MatrixOp = Expr (*)(const Expr&);
using Matrices = const Expr&;

// Applies an op to a square matrix that arrives at the call.
Array apply_to_matrix(Team& team, MatrixOp op, const Doubles& elements) {
  const Dim n("n");
  const Expr a = input<double>("a", {n, n});
  const std::int64_t size = std::lround(std::sqrt(elements.size()));
  return team.function({.inputs = {a}, .outputs = {op(a)}})(
      {array<double>({size, size}, elements)})[0];
}

std::array<Team, 2> team_and_reference() {
  return {team_of(1), tutti::fork({.workers = 1, .device = DeviceKind::reference})};
}

TEST_CASE("linear algebra refuses shapes and dtypes that do not fit") {
  const Expr a = input<float>("a", {rows, 3, 3});
  CHECK_REFUSED(inverse(input<float>("v", {3})), "square matrix");
  CHECK_REFUSED(eigh(input<float>("m", {2, 3})), "square matrix");
  CHECK_REFUSED(logdet(input<float>("m", {rows, 3})), "square matrix");
  CHECK_REFUSED(cholesky(input<std::int32_t>("m", {3, 3})), "use cast");
  CHECK_REFUSED(solve(a, input<double>("b", {3})), "cast one");
  CHECK_REFUSED(solve(a, input<float>("b", {})), "right-hand side");
  CHECK_REFUSED(solve(a, input<float>("b", {rows, 3})), "expand_dims(b, -1)");
  CHECK_REFUSED(solve(input<float>("m", {2, 3, 3}), input<float>("b", {4, 3, 1})), "broadcast");

  Team team = team_of(1);
  const Expr m = input<float>("m", {Dim("p"), Dim("q")});
  const Function f = team.function({.inputs = {m}, .outputs = {inverse(m)}});
  check_error([&] { f({ones<float>({2, 3})}); }, {"inverse"});
}

TEST_CASE("linear algebra fails a call for a bad matrix on any worker, and the team goes on") {
  Team team = team_of(3);
  const Expr a = input<float>("a", {rows, 2, 2});
  const std::tuple<Expr, std::string, std::string> cases[] = {
      {inverse(a), here() + ": inverse", "singular"},
      {solve(a, a), here() + ": solve", "singular"},
      {grad(sum(logdet(a)), a), here() + ": gradient of logdet", "singular"},
      {cholesky(a), here() + ": cholesky", "not positive definite"}};
  for (const auto& [result, line, cause] : cases) {
    const Function f = team.function({.inputs = {a}, .outputs = {result}});
    const Array matrices = array<float>({3, 2, 2}, {2, 0, 0, 2, 2, 1, 1, 2, 1, 1, 1, 1});
    const Array before = f({matrices.slice(0, 2)})[0];  // One worker has no rows.
    check_error([&] { f({matrices}); }, {line, cause});
    CHECK(same(f({matrices.slice(0, 2)})[0], before));
  }
}

TEST_CASE("linear algebra tells a singular matrix from one that is badly scaled") {
  const MatrixOp invert = [](Matrices a) { return inverse(a); };
  const MatrixOp log_det = [](Matrices a) { return logdet(a); };
  for (Team& team : team_and_reference()) {
    const Doubles rank_two{.1, .2, .3, .4, .5, .6, .7, .8, .9};
    CHECK_REFUSED(apply_to_matrix(team, invert, rank_two), "singular");
    check_near(apply_to_matrix(team, log_det, rank_two), {-HUGE_VAL});
    check_near(apply_to_matrix(team, log_det, {0, 1, 1, 0}), {NAN});
    check_near(apply_to_matrix(team, log_det, {0, -2, 1, 0}), {std::numbers::ln2});
    check_near(apply_to_matrix(team, log_det, {}), {0});
    check_near(apply_to_matrix(team, log_det, {1e308, 1e308, -1e308, 1e308}),
               {std::numbers::ln2 + 616 * std::numbers::ln10}, 1e-14);
    check_near(apply_to_matrix(team, invert, {2e-100, 1e-100, 1e100, 1e100}),
               {1e100, -1e-100, -1e100, 2e-100}, 1e-14);
    check_near(apply_to_matrix(team, invert, {2e-100, 1, 1e-100, 1}), {1e100, -1e100, -1, 2},
               1e-14);
    CHECK_REFUSED(apply_to_matrix(team, [](Matrices a) { return cholesky(a); },
                                  {1e-300, 0, 0, 0, 1, 0, 1e300, 0, 1}),
                  "not positive definite");
  }
}

TEST_CASE("linear algebra finds random matrices singular whose rank is one short") {
  Team team = team_of(2);
  const Dim n("n"), rank("rank");
  const Expr left = input<double>("left", {rows, n, rank});
  const Expr right = input<double>("right", {rows, rank, n});
  const Expr missed = sum(not_equal(logdet(matmul(left, right)), -HUGE_VAL));
  const Function f = team.function({.inputs = {left, right}, .outputs = {missed}});
  for (const std::int64_t size : {3, 12}) {
    check_near(f({random_array({40, size, size - 1}, 1), random_array({40, size - 1, size}, 2)})[0],
               {0});
  }
}

TEST_CASE("linear algebra keeps a NaN to its own matrix, or its own right-hand side") {
  const Expr a = constant(array<double>({2, 2, 2}, {4, 0, HUGE_VAL, 4, 4, 0, 0, 1}));
  const Expr b = constant(array<double>({2, 2}, {8, 1, 3, HUGE_VAL}));
  for (Team& team : team_and_reference()) {
    const auto got = team.function(
        {.outputs = {solve(a, b), inverse(a), logdet(a), cholesky(a), eigh(a).values}})({});
    check_near(got[0], {NAN, NAN, NAN, NAN, 2, NAN, 3, NAN});
    check_near(got[1], {NAN, NAN, NAN, NAN, 0.25, 0, 0, 1});
    check_near(got[2], {NAN, std::log(4)});
    check_near(got[3], {NAN, NAN, NAN, NAN, 2, 0, 0, 1});
    check_near(got[4], {NAN, NAN, 1, 4});
  }
}

TEST_CASE("linear algebra on symmetric matrices follows PyTorch, and fixes the signs") {
  constexpr double r = std::numbers::sqrt2 / 2;
  for (Team& team : team_and_reference()) {
    const auto check = [&](MatrixOp op, const Doubles& a, const Doubles& want) {
      check_near(apply_to_matrix(team, op, a), want, 1e-9);
    };
    // Only the lower triangle is read, and the gradient is symmetric.
    check([](Matrices a) { return cholesky(a); }, {4, NAN, 2, 2}, {2, 0, 1, 1});
    check([](Matrices a) { return grad(sum(square(cholesky(a))), a); }, {4, 9, 2, 2}, {1, 0, 0, 1});
    check([](Matrices a) { return grad(max(eigh(a).values), a); }, {2, 9, 1, 2}, {.5, .5, .5, .5});
    // Rounding does not choose the sign where two elements are equally large.
    for (const double tilt : {-1e-12, 0.0, 1e-12})
      check([](Matrices a) { return eigh(a).vectors; }, {2 + tilt, NAN, 1, 2}, {r, r, -r, r});
    // Equal eigenvalues do no harm unless their vectors are used.
    check([](Matrices a) { return grad(sum(square(eigh(a).values)), a); }, {3, 0, 0, 3},
          {6, 0, 0, 6});
    check([](Matrices a) { return grad(sum(slice(eigh(a).vectors, 1, -1)), a); },
          {0, 0, 0, 0, 0, 0, 0, 0, 1}, {0, 0, .5, 0, 0, .5, .5, .5, 0});
    check([](Matrices a) { return min(isfinite(grad(sum(eigh(a).vectors), a))); }, {1, 0, 0, 1},
          {0});
  }
}

TEST_CASE("linear algebra leaves small residuals at every named size, call after call") {
  Team team = team_of(3);
  const Dim n("n");
  const Expr x = input<double>("x", {rows, n, n});
  const auto turned = [](const Expr& m) { return transpose(m, {0, 2, 1}); };
  const Expr eye = cast(equal(expand_dims(arange(n), 1), arange(n)), DType::f64);
  const Expr a = matmul(x, turned(x)) + eye;
  const Expr factor = cholesky(a);
  const auto [values, vectors] = eigh(a);
  std::vector<Output> residuals;
  for (const Expr& residual :
       {matmul(x, solve(x, a)) - a, matmul(inverse(x), x) - eye, matmul(factor, turned(factor)) - a,
        matmul(a, vectors) - vectors * expand_dims(values, 1),
        matmul(turned(vectors), vectors) - eye, logdet(a) - sum(log(values), 1)}) {
    residuals.emplace_back(sum(abs(residual)));
  }
  const Function f = team.function({.inputs = {x}, .outputs = residuals});
  // A GPU records a plan's second run and replays it in the third, each here with new values.
  for (int seed = 0; const std::int64_t size : {0, 1, 4, 4, 4, 4, 35}) {
    const Array matrices = random_array({size == 4 ? 7 : 2, size, size}, ++seed);
    for (const Array& residual : f({matrices}, {.slices = 2})) check_near(residual, {0}, 1e-7);
  }
}

}  // namespace
}  // namespace tutti::test
