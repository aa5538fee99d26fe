// Ops that mix rows, against the same expression on an input that is not sliced. That one runs on a
// single device as it was written, and needs no gather.
#include <functional>

#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {
namespace {

using Model = std::function<Expr(const Expr& x)>;  // x is f64[n, 3].

Expr pairs_of(const Expr& x) { return matmul(sin(x), transpose(x)); }
Dim count_of(const Expr& x) { return x.dims()[0]; }

const std::pair<const char*, Model> mixing_models[] = {
    {"pairs", pairs_of},
    {"pairs, transposed", [](auto& x) { return transpose(pairs_of(x)) * pairs_of(x); }},
    {"pairs, flattened", [](auto& x) { return cumsum(flatten(pairs_of(x)), 0); }},
    {"pairs of pairs", [](auto& x) { return matmul(pairs_of(x), tanh(pairs_of(x))); }},
    {"three axes",
     [](auto& x) { return sum(expand_dims(pairs_of(x), 0) * expand_dims(pairs_of(x), 1), 2); }},
    {"a largest pair", [](auto& x) { return max(pairs_of(x), 0) + max(pairs_of(x)); }},
    {"a contrastive loss",
     [](auto& x) {
       const Expr labels = arange(count_of(x));
       return mean(cross_entropy(pairs_of(x), labels) +
                   cross_entropy(transpose(pairs_of(x)), labels));
     }},
    {"a mask off the diagonal",
     [](auto& x) {
       return pairs_of(x) * (1 - one_hot(arange(count_of(x)), count_of(x), DType::f64));
     }},
    {"distances", [](auto& x) { return sum(square(expand_dims(x, 0) - expand_dims(x, 1)), 2); }},
    {"a softmax of the rows", [](auto& x) { return square(sum(softmax(x, 0) * x)); }},
    {"both softmaxes of pairs",
     [](auto& x) { return log_softmax(pairs_of(x), 0) * softmax(pairs_of(x), 1); }},
    {"argmax", [](auto& x) { return take(x, argmax(x, 0)); }},
    {"nearest rows", [](auto& x) { return take(x, top_k(pairs_of(x), 2, 1).indices); }},
    {"top_k", [](auto& x) { return top_k(x, 3, 0).values; }},
    {"sorted pairs", [](auto& x) { return sort(pairs_of(x), 0) * sort(pairs_of(x), 1); }},
    {"products of pairs",
     [](auto& x) { return cumprod(pairs_of(x), 0) + cumprod(pairs_of(x), 1); }},
    {"a kernel regression",
     [](auto& x) {
       const Expr ridge = one_hot(arange(count_of(x)), count_of(x), DType::f64);
       return solve(matmul(x, transpose(x)) + ridge, x);
     }},
    {"rolled and masked", [](auto& x) { return tril(pairs_of(roll(x, 2, 0))); }},
    {"attention over the rows", [](auto& x) { return attention(x, sin(x), x, {.causal = true}); }},
    {"first rows", [](auto& x) { return slice(x * x, 0, 1, 3); }},
    {"reversed", [](auto& x) { return slice(x, 0, {}, {}, -1) * sin(x); }},
    {"own rows", [](auto& x) { return take(x * x, arange(count_of(x))); }},
    {"two views", [](auto& x) { return pairs_of(concatenate({x, cos(x)}, 0)); }},
    {"a reshape", [](auto& x) { return sum(reshape(x * x, {3, count_of(x)}), 0); }},
    {"two layouts", [](auto& x) { return flatten(x) * flatten(transpose(x)); }},
    {"a recurrence",
     [](auto& x) {
       return recurrence(expand_dims(x, 1), full({3, 3}, 0.2, DType::f64), Cell::tanh);
     }},
    {"gradients for values on the way",
     [](auto& x) {
       const Expr turned = transpose(x);
       const Expr pairs = matmul(x, turned);
       const Expr flipped = slice(x, 0, {}, {}, -1);
       const Expr loss =
           sum(sin(matmul(transpose(pairs), flipped))) + sum(top_k(flipped, 2, 0).values);
       const auto found = grad(loss, {pairs, turned, flipped, pairs_of(x)});
       return matmul(found[0] + found[3], transpose(found[1]) + found[2]);
     }},
};

// The model's value and the gradients of a scalar of it, for the input and for a weight.
Function with_gradients(Team& team, const Model& model, Dim count) {
  const Expr x = input<double>("x", {count, 3});
  const Shared w = shared("w", random_array({3, 3}, 1));
  const Expr y = model(tanh(matmul(x, w)));
  const auto gradients = grad(sum(sin(y)), {x, w});
  return team.function({.inputs = {x}, .outputs = {y, gradients[0], gradients[1]}});
}

}  // namespace

TEST_CASE("ops that mix rows give the one-device answer, with gradients") {
  const Array xs = random_array({5, 3}, 2);
  Team alone = tutti::fork({.workers = 1, .device = DeviceKind::reference});
  Team two = team_of(2);
  Team many = team_of(device() == DeviceKind::cuda ? 3 : 6);
  // The stand-in for CUDA takes long to compile each kernel, so a GPU gets a sample.
  const std::size_t stride = device() == DeviceKind::cuda ? 6 : 1;
  for (std::size_t at = 0; at < std::size(mixing_models); at += stride) {
    const auto& [name, model] = mixing_models[at];
    INFO(std::string(name));
    const auto want = with_gradients(alone, model, 5)({xs});
    for (const auto& [team, slices] : {std::pair(&two, 1), {&two, 2}, {&many, 1}}) {
      CAPTURE(slices);
      const auto got = with_gradients(*team, model, rows)({xs}, {.slices = slices});
      for (std::size_t i = 0; i < want.size(); ++i) {
        CHECK(got[i].shape() == want[i].shape());
        check_near(got[i], doubles(want[i]), 1e-10);
      }
    }
  }
}

TEST_CASE("rows mix in any stage of a pipeline" * doctest::skip(device() == DeviceKind::cuda)) {
  const Array xs = random_array({7, 3}, 3);
  const auto attend = [](const Expr& x) { return matmul(tanh(pairs_of(x)), x); };
  Team alone = tutti::fork({.workers = 1, .device = DeviceKind::reference});
  Team team = team_of(4);
  const Model models[] = {[&](auto& x) { return sin(end_stage(attend(x))); },
                          [&](auto& x) { return attend(end_stage(x)); },
                          [&](auto& x) { return max(end_stage(pairs_of(x)), 0); }};
  for (const Model& model : models) {
    const auto want = with_gradients(alone, model, 7)({xs});
    for (const int slices : {1, 3}) {
      const auto got = with_gradients(team, model, rows)({xs}, {.slices = slices});
      for (std::size_t i = 0; i < want.size(); ++i) check_near(got[i], doubles(want[i]), 1e-10);
    }
  }
}

TEST_CASE("within a worker's scope, rows mix only with that worker's") {
  Team team = team_of(2);
  const Expr x = input<double>("x", {rows, 1});
  const Shared total = shared("total", scalar(0.0));
  const Expr pairs = matmul(x, transpose(x));
  const auto f = team.function({.inputs = {x},
                                .outputs = {sum(pairs), {sum(pairs), Reduce::sum}},
                                .updates = {{total, sum(pairs), Scope::worker}}});
  const auto results = f({array<double>({4, 1}, {1, 2, 3, 4})}, {.slices = 2});
  check_near(results[0], {100});
  check_near(results[1], {1 + 4 + 9 + 16});
  check_near(team.get(total, 0), {9});
  check_near(team.get(total, 1), {49});
}

TEST_CASE("gradients pass through a gather, for the whole batch and for averaged micro-batches") {
  const Expr x = input<double>("x", {rows, 1});
  const Shared w = shared("w", scalar(1.0));
  const Expr z = x * w;
  const Expr scores = matmul(z, transpose(combine(z, Reduce::gather)));
  const Expr slope = grad(mean(cross_entropy(scores, global(arange(rows)))), w);
  for (const int workers : {1, 2, 3}) {
    Team team = team_of(workers);
    const auto f = team.function({.inputs = {x}, .outputs = {slope, {slope, Reduce::avg}}});
    for (const Array& result : f({array<double>({3, 1}, {1, -1, 0.5})}))
      check_near(result, {-0.524793});  // By PyTorch.
  }
}

}  // namespace tutti::test
