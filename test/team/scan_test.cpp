// `scan`, against the same loop written out in C++ and run on the reference device.
#include <functional>

#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {
namespace {

using Values = const std::vector<Expr>&;
using Loop = std::function<ScanStep(const ScanFunction&, Values initial, Values sequences)>;

ScanStep in_graph(const ScanFunction& step, Values initial, Values sequences) {
  return scan(step, initial, sequences);
}

ScanStep written_out(const ScanFunction& step, Values initial, Values sequences) {
  ScanStep result{initial};
  std::vector<std::vector<Expr>> outputs;
  for (std::int64_t t = 0; t < *sequences[0].dims()[0].fixed(); ++t) {
    std::vector<Expr> elements;
    elements.reserve(sequences.size());
    for (const Expr& sequence : sequences)
      elements.push_back(squeeze(slice(sequence, 0, t, t + 1), 0));
    const ScanStep next = step(result.carries, elements);
    result.carries = next.carries;
    outputs.resize(next.outputs.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i].push_back(next.outputs[i]);
  }
  for (const auto& each : outputs) result.outputs.push_back(stack(each));
  return result;
}

// A step gets the carries h, f64[n, 3], and v, f64[3], an element x like h, and a weight [3, 3].
struct Given {
  Expr h, v, x, w;
  const Loop& loop;
};
const std::pair<const char*, std::function<ScanStep(const Given&)>> loop_bodies[] = {
    {"an RNN", [](auto& g) { return ScanStep{{tanh(g.x + matmul(g.h, g.w)), g.v}, {g.h}}; }},
    {"a weight used thrice",
     [](auto& g) {
       return ScanStep{{tanh(matmul(sin(matmul(g.h, g.w)) * g.x, transpose(g.w))), g.v},
                       {g.h * sum(g.w, 0)}};
     }},
    {"a carry without rows",
     [](auto& g) { return ScanStep{{g.h * g.v + g.x, tanh(matmul(g.w, g.v))}, {g.v, g.x, g.v}}; }},
    {"a weight that changes",
     [](auto& g) { return ScanStep{{sin(matmul(g.h + g.x, g.w * g.v)), g.v * 0.5}, {g.w}}; }},
    {"a look-up", [](auto& g) { return ScanStep{{g.x * take(g.w, argmax(g.h, 1)), g.v}}; }},
    {"a look-up in each row",
     [](auto& g) {
       const Expr table = matmul(g.x, g.w);
       return ScanStep{{g.h * take_along_axis(table, argsort(g.h, 1), 1), g.v},
                       {take(g.w, argmax(g.h, 1), 1)}};
     }},
    {"statistics of the batch",
     [](auto& g) { return ScanStep{{tanh(g.h + g.x - g.v), mean(matmul(g.h, g.w), 0)}, {g.v}}; }},
    {"pairs of rows",
     [](auto& g) { return ScanStep{{tanh(matmul(matmul(g.h, transpose(g.x)), g.h)), g.v}}; }},
    {"a cumsum of rows", [](auto& g) { return ScanStep{{sin(cumsum(g.h, 0) + g.x), g.v}}; }},
    {"flattened rows",
     [](auto& g) { return ScanStep{{g.h + g.x, g.v}, {flatten(g.h), flatten(transpose(g.h))}}; }},
    {"a solve",
     [](auto& g) {
       const Expr a = matmul(g.w * g.v, transpose(g.w * g.v)) + one_hot(arange(3), 3, DType::f64);
       return ScanStep{{g.h + g.x * g.v, solve(a, g.v)}};
     }},
    {"an inner loop",
     [](auto& g) {
       const auto inner = [&](Values h, Values row) {
         return ScanStep{{sin(h[0] * row[0] + g.x)}};
       };
       return ScanStep{{g.loop(inner, {g.h}, {g.w}).carries[0], g.v}};
     }},
};

// All the loop's results, with first and second derivatives.
Function differentiated_loop(Team& team, std::size_t body, const Loop& loop, Dim count, Dim steps) {
  const Expr xs = input<double>("xs", {count, steps, 3});
  const Shared w = shared("w", random_array({3, 3}, 1));
  const auto step = [&](Values carries, Values x) {
    return loop_bodies[body].second({carries[0], carries[1], x[0], w, loop});
  };
  auto [results, outputs] = loop(step, {sin(sum(xs, 1)), max(w, 0)}, {transpose(xs, {1, 0, 2})});
  results.insert(results.end(), outputs.begin(), outputs.end());
  Expr loss = full({}, 0, DType::f64);
  for (const Expr& result : results) loss = loss + sum(sin(result));
  const auto gradients = grad(loss, {xs, w});
  results.insert(results.end(), gradients.begin(), gradients.end());
  results.push_back(grad(sum(square(gradients[0])), w));
  return team.function({.inputs = {xs}, .outputs = {results.begin(), results.end()}});
}

}  // namespace

TEST_CASE("a scan gives what its loop gives when written out, on any workers") {
  Team alone = tutti::fork({.workers = 1, .device = DeviceKind::reference});
  Team team = team_of(3);
  const std::size_t stride = device() == DeviceKind::cuda ? 9 : 1;
  for (std::size_t body = 0; body < std::size(loop_bodies); body += stride) {
    INFO(std::string(loop_bodies[body].first));
    const Function f = differentiated_loop(team, body, in_graph, rows, Dim("steps"));
    for (const int steps : {1, 2, 3}) {
      const Array xs = random_array({5, steps, 3}, steps);
      const auto want = differentiated_loop(alone, body, written_out, 5, steps)({xs});
      // The first bodies keep their rows apart, so they take few passes.
      const auto got = f({xs}, {.slices = body < 2 ? steps : 1});
      for (std::size_t i = 0; i < want.size(); ++i) {
        CHECK(got[i].shape() == want[i].shape());
        check_near(got[i], doubles(want[i]), 1e-10);
      }
    }
  }
}

TEST_CASE("a scan has a gradient for a constant from outside its step") {
  Team team = team_of(2);
  const Expr x = input<double>("x", {rows});
  const Expr gain = full({}, 2, DType::f64);
  const Expr shift = zeros_like(x);
  const auto step = [&](Values h, Values) { return ScanStep{{h[0] * gain + shift}}; };
  const auto slopes = grad(sum(scan(step, {x}, {}, {.length = 3}).carries[0]), {gain, shift});
  const auto results = team.function({.inputs = {x}, .outputs = {slopes[0], slopes[1]}})(
      {array<double>({2}, {1, 4})});
  check_near(results[0], {3 * 4 * (1 + 4)});
  check_near(results[1], {4 + 2 + 1, 4 + 2 + 1});
}

TEST_CASE("a scan draws anew at each step, the same on any team, and for its gradient") {
  const Expr x = input<double>("x", {rows, 16});
  const auto step = [&](Values /*carries*/, Values /*elements*/) {
    return ScanStep{{}, {dropout(x, 0.5)}};
  };
  const Expr dropped = scan(step, {}, {}, {.length = 2}).outputs[0];
  const auto run = [&](int workers) {
    Team team = team_of(workers, 5);
    return team.function({.inputs = {x}, .outputs = {sum(dropped, 0), grad(sum(dropped), x)}})(
        {ones<double>({5, 16})}, {.slices = workers});
  };
  const auto results = run(3);
  CHECK(same(results[0], results[1]));
  CHECK(same(results[0], run(1)[0]));
  for (const double kept : {0, 2, 4}) CHECK(std::ranges::count(doubles(results[0]), kept) > 5);
}

TEST_CASE("a long scan needs no memory for its steps" *
          doctest::skip(device() == DeviceKind::cuda)) {
  Team team = team_of(1);
  const auto step = [](Values n, Values /*elements*/) { return ScanStep{{n[0] + 1}}; };
  const Expr count = scan(step, {full({}, 0, DType::i64)}, {}, {.length = 300'000}).carries[0];
  check_near(team.function({.outputs = {count}})({})[0], {300'000}, 0);
}

TEST_CASE("a GRU runs at the places of an all_to_all and in the stages of a pipeline") {
  const Expr x = input<double>("x", {rows, 4, 6});
  const Shared w = shared("w", random_array({6, 2}, 1));
  const auto last = [&](const Expr& part) {
    return recurrence(transpose(part, {1, 0, 2}), w, Cell::gru, {.bias = sum(w, 1)}).h;
  };
  const AllToAll route = all_to_all(cast(sum(x, {1, 2}) > 0, DType::i64), 2);
  const auto parts = route.send(x);
  const auto run = [&](const Expr& y) {
    Team team = team_of(2);
    return team.function({.inputs = {x}, .outputs = {y, grad(sum(sin(y)), w)}})(
        {random_array({41, 4, 6}, 2)}, {.slices = 2});
  };
  const auto want = run(last(x));
  for (const Expr& y :
       {route.send_back({last(parts[0]), last(parts[1])}), last(end_stage(x * 1))}) {
    const auto got = run(y);
    for (const int i : {0, 1}) check_near(got[i], doubles(want[i]), 1e-10);
  }
}

TEST_CASE("a scan names what is wrong with its step") {
  Team team = team_of(1);
  const Expr xs = input<float>("xs", {4, 3});
  const Expr h = full({3}, 0);
  const auto with = [&](const std::function<std::vector<Expr>(const Expr&)>& next) {
    return scan([&](Values carries, Values /*x*/) { return ScanStep{next(carries[0])}; }, {h},
                {xs});
  };
  using Next = std::vector<Expr>;
  CHECK_REFUSED(with([](auto& c) { return Next{c, c}; }), "returns 2 carries, but `initial` has 1");
  CHECK_REFUSED(with([](auto& c) { return Next{sum(c)}; }), "keeps its dtype and its shape");
  CHECK_REFUSED(with([](auto& c) { return Next{grad(sum(c), c)}; }), "may not apply grad");
  check_error([&] { with([](auto& c) { return Next{c + arange(3)}; }); }, {here(), "operator+"});
  CHECK_REFUSED(scan([](Values, Values) { return ScanStep{}; }, {h}, {}), "or else a `length`");
  CHECK_REFUSED(scan([](Values, Values x) { return ScanStep{{}, x}; }, {}, {xs, h}), "the 4 steps");
  Expr leaked;
  with([&](auto& c) { return Next{leaked = c + 1}; });
  CHECK_REFUSED(team.function({.outputs = {leaked}}), "is used outside");
}

}  // namespace tutti::test
