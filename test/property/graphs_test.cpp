// Random graphs give one answer on any number of workers and slices: that of the reference device.
#include "test/property/cases.hpp"

namespace tutti::test {
namespace {

constexpr int width = 3;
constexpr int steps = 2;

// A smooth random program in f64. Values per row are [rows, width]; the others are [width].
struct Program {
  Program(std::uint64_t seed, bool with_dropout) : dice(seed), may_drop(with_dropout) {
    for (int left = dice.between(2, 9); left > 0; --left) {
      dice.one_in(4) ? whole.push_back(contraction()) : per_row.push_back(row_op());
    }
    loss = sum(tanh(whole.back())) +
           (dice.one_in(2) ? sum(sin(per_row.back())) : mean(square(per_row.back())));
  }

  Expr row_op() {
    const Expr a = dice.among(per_row);
    const Expr b = dice.among(per_row);
    if (dice.one_in(5)) return mixing_op(a, b);
    if (dice.one_in(6)) return layer_op(a, b);
    switch (dice.between(0, 13)) {
      case 0: return tanh(a * b);
      case 1: return a - dice.among(whole);
      case 2: return sigmoid(a) * dice.among(whole);
      case 3: return tanh(matmul(a, w));
      case 4: return matmul(b, transpose(w)) + bias;
      case 5: return softmax(a, 1) + b;
      case 6: return take(w, labels) * a;
      case 7: return may_drop ? dropout(a, 0.3) : -a;
      case 8: return transpose(cos(transpose(a)) * expand_dims(bias, 1));
      case 9: {  // Time-major, so that the rows are the minor part of their axis.
        const Expr flat = reshape(stack({a, b}), {steps * rows, width});
        const Expr dropped = may_drop ? dropout(flat, 0.5) : flat;
        return sum(reshape(matmul(dropped - mean(flat, 0), w), {steps, rows, width}), 0);
      }
      case 10: return slice(concatenate({a, b}, 1), 1, 5, 0, -2);
      case 11: return a * expand_dims(cross_entropy(b, labels), 1);
      case 12:
        return a + expand_dims(sin(arange(rows, DType::f64)), 1) / (1 + extent(rows, DType::f64));
      default: return softmax(a, 0) + b;
    }
  }

  Expr layer_op(const Expr& a, const Expr& b) {
    const Expr both = stack({a, b}, 1);  // [rows, steps, width]
    const Expr images = expand_dims(both, 1);
    const double dropped = may_drop ? 0.3 : 0;
    switch (dice.between(0, 7)) {
      case 0: return layer_norm(a, {bias, dice.among(whole), 0.1}) + rms_norm(b, {.epsilon = 0.1});
      case 1:
        return sum(attention(both, tanh(both), both, {.causal = true, .dropout = dropped}), 1);
      case 2: return a * cross_entropy(b, labels, {3, exp(bias), 0.1, true});
      case 3: {
        const auto step = [&](const std::vector<Expr>& h, const std::vector<Expr>& at) {
          return ScanStep{{tanh(matmul(dropout(h[0], dropped), w) + at[0] * bias)}};
        };
        return scan(step, {b}, {stack({a, b})}, {.reverse = dice.one_in(2)}).carries[0];
      }
      case 4: return recurrence(tile(stack({a, b}), {3}), tile(w, {3, 1}), Cell::gru, {.h = a}).h;
      case 5: {
        const Expr filters = reshape(slice(w, 0, 1), {steps, 1, width});
        return squeeze(
            conv_transpose1d(group_norm(both, 1, {.epsilon = 0.1}), filters, {.padding = 1}), 1);
      }
      case 6: {
        const Expr large = resize(images, {3, 5}, Interpolation::linear);
        return flatten(adaptive_avg_pool2d(sin(large), 1, width), 1);
      }
      default: return a * pad(slice(b, 0, 1), {{0, 1}, {0, 0}}, 1);
    }
  }

  // Adds the diagonal 1, 5, 9 to a Gram matrix. That keeps small ones' eigenvalues apart.
  static Expr positive_definite(const Expr& gram) {
    return gram + constant(array<double>({width, width}, {1, 0, 0, 0, 5, 0, 0, 0, 9}));
  }

  Expr mixing_op(const Expr& a, const Expr& b) {
    const Expr pairs = tanh(matmul(a, transpose(b)));
    switch (dice.between(0, 7)) {
      case 0: return matmul(softmax(may_drop ? dropout(pairs, 0.3) : pairs, 1), b);
      case 1: return a * expand_dims(cross_entropy(transpose(pairs), arange(rows)), 1);
      case 2: return mean(sin(expand_dims(a, 0) - expand_dims(b, 1)), dice.between(0, 1));
      case 3: return slice(a, 0, {}, {}, -1) * b;
      case 4: return take(a, remainder(cast(labels, DType::i64) * 5, extent(rows)));
      case 5: return transpose(reshape(a, {width, rows})) + b;
      case 6: return sum(reshape(sin(concatenate({a, b}, 0)), {rows, 2, width}), 1);
      default: return a * mean(cumsum(flatten(pairs * transpose(pairs)), 0));
    }
  }

  Expr contraction() {
    const Expr a = dice.among(per_row);
    switch (dice.between(0, 11)) {
      case 9: return tanh(solve(positive_definite(matmul(transpose(a), a)), dice.among(whole)));
      case 10: {  // A matrix for each row.
        const Expr m = positive_definite(expand_dims(tanh(a), 2) * expand_dims(tanh(a), 1));
        return mean(sum(inverse(cholesky(m)), 1) + eigh(m).values * expand_dims(logdet(m), 1), 0);
      }
      case 0: return tanh(sum(a, 0));
      case 1: return mean(a, 0) * bias;
      case 2: return var(a, 0);
      case 3: return max(a, 0);
      case 4: return min(a * bias, 0);
      case 5: return prod(1 + 0.1 * tanh(a), 0);
      case 6: return logsumexp(a, 0);
      case 7: return asinh(einsum("ri,rj,j->i", {a, cumprod(tanh(dice.among(per_row)), 1), bias}));
      case 8: return silu(bincount(labels, width, index(sort(a), {arange(rows), labels})));
      default: return tanh(matmul(matmul(transpose(a), dice.among(per_row)), bias));
    }
  }

  Dice dice;
  bool may_drop;
  Expr x = input<double>("x", {rows, width});
  Expr labels = input<std::int32_t>("labels", {rows});
  Shared w = shared("w", random_array({width, width}, dice.seed()));
  Shared bias = shared("bias", random_array({width}, dice.seed()));
  std::vector<Expr> per_row{x, tanh(matmul(x, w))};
  std::vector<Expr> whole{bias};
  Expr loss;
};

struct Data {
  explicit Data(Dice& dice) : labels(zeros<std::int32_t>({dice.between(1, 12)})) {
    for (std::int32_t& label : labels.values<std::int32_t>()) label = dice.between(0, width - 1);
    x = random_array({labels.size(), width}, dice.seed());
  }

  Array labels, x;
};

Selection random_batch(Dice& dice, int available) {
  if (dice.one_in(3)) return {};
  const int begin = dice.between(0, available);
  if (dice.one_in(2)) return Range{begin, dice.between(begin, available)};
  std::vector<std::int64_t> indices(dice.between(0, 20));
  for (std::int64_t& index : indices) index = dice.between(0, available - 1);
  return indices;
}

// The results of two calls and then the variables, or the first error.
struct Outcome {
  std::vector<Array> arrays;
  std::string error;
};

Outcome run(Team team, const Program& p, const Data& data, bool in_shared_memory,
            const CallOptions& options) {
  const auto gradients = grad(p.loss, {p.w, p.bias, p.x});
  const auto f = team.function(
      {.inputs = {p.x, p.labels},
       .outputs = {p.loss, p.per_row.back(), transpose(p.per_row.back()), p.whole.back(),
                   gradients[0], gradients[2]},
       .updates = {{p.w, p.w - 0.01 * gradients[0]}, {p.bias, p.bias - 0.01 * gradients[1]}}});
  const Array x = in_shared_memory ? team.data(data.x) : data.x;
  Outcome outcome;
  outcome.error = error_of([&] {
    for (int call = 0; call < 2; ++call) {
      for (const Array& result : f({x, data.labels}, options)) outcome.arrays.push_back(result);
    }
  });
  for (const Shared& variable : {p.w, p.bias}) {
    outcome.arrays.push_back(team.get(variable, team.size() - 1));
    CHECK(near(doubles(outcome.arrays.back()), doubles(team.get(variable, 0)), 0));  // Bit for bit.
  }
  return outcome;
}

Team reference(std::uint64_t seed) {
  return tutti::fork({.workers = 1, .device = DeviceKind::reference, .seed = seed});
}

}  // namespace

TEST_CASE("random graphs give the one-device answer on any workers and slices") {
  const int cases = case_count(400, 6);
  int compared = 0;
  for (int seed = 0; seed < cases; ++seed) {
    const Program program(seed, true);
    Dice dice(~seed);
    const Data data(dice);
    CallOptions options{.batch = random_batch(dice, static_cast<int>(data.labels.size()))};
    const Outcome want = run(reference(seed), program, data, false, options);
    const int workers = dice.between(1, device() == DeviceKind::cuda ? 3 : 7);
    const bool in_shared_memory = dice.one_in(2);
    options.slices = dice.one_in(2) ? 1 : dice.between(2, 5);
    INFO("seed ", seed, ", ", workers, " workers, ", options.slices, " slices\n", program.loss);
    Outcome got = run(team_of(workers, seed), program, data, in_shared_memory, options);
    if (got.error.find("Sync::average") != std::string::npos) {  // Too many passes for slices.
      REQUIRE(std::exchange(options.slices, 1) > 1);
      got = run(team_of(workers, seed), program, data, in_shared_memory, options);
    }
    REQUIRE(got.error == want.error);
    CHECK((want.error.empty() || want.error.find("empty") != std::string::npos ||
           want.error.find("`team rows` (0 in this call)") != std::string::npos ||
           want.error.find("`team rows` is 0") != std::string::npos));
    compared += want.error.empty() ? 1 : 0;
    for (std::size_t i = 0; i < want.arrays.size(); ++i) {
      INFO("array ", i);
      CHECK(got.arrays[i].shape() == want.arrays[i].shape());
      check_near(got.arrays[i], doubles(want.arrays[i]), 1e-8);
    }
  }
  CHECK(compared >= cases / 2);
}

// The reference device shares the compiler's gradients, so those get a check of their own.
TEST_CASE("the gradients of random graphs match finite differences") {
  Team team = team_of(3);
  for (int seed = 0; seed < case_count(150, 2); ++seed) {
    const Program p(seed + 1000, false);
    Dice dice(seed);
    const Data data(dice);
    // The derivative along one random direction, and the derivative of that along it again.
    const Array direction = random_array({width, width}, seed);
    const Expr slope = sum(grad(p.loss, p.w) * constant(direction));
    const auto f =
        team.function({.inputs = {p.x, p.labels},
                       .outputs = {p.loss, slope, sum(grad(slope, p.w) * constant(direction))}});
    const Array start = team.get(p.w);
    const auto at = [&](double distance) {
      Array moved = start.copy();
      for (int i = 0; i < width * width; ++i)
        moved.values<double>()[i] += distance * direction.values<double>()[i];
      team.broadcast(p.w, moved);
      return f({data.x, data.labels});
    };
    constexpr double step = 1e-6;
    const auto below = at(-step);
    const auto above = at(step);
    const auto middle = at(0);
    INFO("seed ", seed, "\n", p.loss);
    for (const int order : {0, 1}) {
      check_near(middle[order + 1],
                 {(above[order].item<double>() - below[order].item<double>()) / (2 * step)}, 1e-5);
    }
  }
}

}  // namespace tutti::test
