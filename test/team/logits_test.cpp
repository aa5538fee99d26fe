// The cross entropy of a wide linear layer, which is made in blocks, against plain loops in f64.
#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {
namespace {

constexpr std::int64_t classes = 4099, depth = 3, length = 5;

struct Problem {
  explicit Problem(std::int64_t count)
      : xs(random_array({count, length, depth}, 1, DType::f32)),
        ys(zeros<std::int64_t>({count, length})) {
    for (std::int64_t i = 0; std::int64_t& label : ys.values<std::int64_t>())
      label = ++i % 7 == 0 ? -100 : i * 613 % classes;
  }

  // The sum of the losses, then its gradients for x, the weights and the bias.
  std::vector<Doubles> by_loops() const {
    const Doubles x = doubles(xs), w = doubles(weights), b = doubles(bias);
    Doubles total{0}, dx(x.size()), dw(w.size()), db(classes), powers(classes);
    for (std::int64_t t = 0; t < ys.size(); ++t) {
      const std::int64_t label = ys.values<std::int64_t>()[t];
      if (label < 0) continue;
      double sum = 0;
      for (std::int64_t c = 0; c < classes; ++c) {
        double logit = b[c];
        for (int d = 0; d < depth; ++d) logit += x[t * depth + d] * w[c * depth + d];
        sum += powers[c] = std::exp(logit);
      }
      total[0] -= std::log(powers[label] / sum);
      for (std::int64_t c = 0; c < classes; ++c) {
        const double error = powers[c] / sum - (c == label ? 1 : 0);
        db[c] += error;
        for (int d = 0; d < depth; ++d) {
          dx[t * depth + d] += error * w[c * depth + d];
          dw[c * depth + d] += error * x[t * depth + d];
        }
      }
    }
    return {total, dx, dw, db};
  }

  Array xs, ys;
  Array weights = random_array({classes, depth}, 2, DType::f32);
  Array bias = random_array({classes}, 3, DType::f32);
  Expr x = input<float>("x", {rows, length, depth});
  Expr y = input<std::int64_t>("y", {rows, length});
  Shared w = shared("w", weights), b = shared("b", bias);
  Expr logits = matmul(x, transpose(w)) + b;
  Expr loss = sum(cross_entropy(logits, y, {.ignore = -100}));
};

Doubles scaled(Doubles values, double factor) {
  for (double& value : values) value *= factor;
  return values;
}

TEST_CASE("a wide layer's loss and gradients are those of plain loops, in one block or several") {
  struct Split {
    std::int64_t count;
    int workers, slices;
  };
  for (const auto [count, workers, slices] : {Split{1, 2, 1}, Split{7, 2, 3}, Split{103, 1, 1}}) {
    Team team = team_of(workers);
    const Problem p(count);
    const std::vector<Doubles> wanted = p.by_loops();
    const auto slopes = grad(p.loss, {p.x, p.w, p.b});
    for (const Precision precision : {Precision::f32, Precision::bf16}) {
      const Function f = team.function({.inputs = {p.x, p.y},
                                        .outputs = {p.loss, slopes[0], slopes[1], slopes[2]},
                                        .precision = precision});
      const auto got = f({p.xs, p.ys}, {.slices = slices});
      for (std::size_t i = 0; i < got.size(); ++i)
        check_near(got[i], wanted[i], precision == Precision::f32 ? 1e-5 : 0.02);
    }
  }
}

TEST_CASE("so are they if the logits are wanted too, or if the gradient needs the loss") {
  Team team = team_of(2);
  const Problem p(3);
  const std::vector<Doubles> wanted = p.by_loops();
  const auto run = [&](const Expr& output) {
    return team.function({.inputs = {p.x, p.y}, .outputs = {output}})({p.xs, p.ys})[0];
  };
  check_near(run(p.loss), wanted[0]);
  check_near(run(sum(grad(p.loss, p.logits), {0, 1})), wanted[3]);
  check_near(run(grad(square(p.loss) / 100, p.w)), scaled(wanted[2], wanted[0][0] / 50));
  check_near(run(grad(p.loss + sum(p.logits) * 0, p.b)), wanted[3]);
}

TEST_CASE("a given takes the place of the logits") {
  Team team = team_of(2);
  const Problem p(2);
  const Function f = team.function(
      {.inputs = {p.y}, .outputs = {p.loss}, .givens = {{p.logits, full(p.logits.dims(), 0)}}});
  check_near(f({p.ys})[0], {9 * std::log(classes)});
}

TEST_CASE("a tied table gets the gradients of its look-ups and of its logits") {
  Team team = team_of(2);
  Problem p(4);
  const Array ids = array<std::int64_t>(
      {4, length}, {0, 9, 9, 4098, 2049, 7, 9, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 2048, 2050, 4097});
  const Doubles table = doubles(p.weights);
  const auto entry = [&](std::int64_t i) {
    return ids.values<std::int64_t>()[i / depth] * depth + i % depth;
  };
  for (std::int64_t i = 0; i < p.xs.size(); ++i)
    p.xs.values<float>()[i] = static_cast<float>(table[entry(i)]);
  std::vector<Doubles> wanted = p.by_loops();
  for (std::int64_t i = 0; i < p.xs.size(); ++i) wanted[2][entry(i)] += wanted[1][i];

  const Expr words = input<std::int64_t>("words", {rows, length});
  const Expr logits = matmul(take(p.w, words, 0), transpose(p.w)) + p.b;
  const Function f =
      team.function({.inputs = {words, p.y},
                     .outputs = {grad(sum(cross_entropy(logits, p.y, {.ignore = -100})), p.w)}});
  for (const int slices : {1, 2}) check_near(f({ids, p.ys}, {.slices = slices})[0], wanted[2]);
  p.ys.values<std::int64_t>()[3] = classes;
  CHECK_REFUSED(f({ids, p.ys}), "the label 4099");
}

}  // namespace
}  // namespace tutti::test
