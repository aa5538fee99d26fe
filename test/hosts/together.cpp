// Every host runs these cases, and checks its own results.
#include <numeric>
#include <tutti/nn.hpp>

#include "test/faults/job.hpp"
#include "test/support/checks.hpp"

namespace tutti::test {
namespace {

const Task loader = task("loader", [](Worker& worker, std::string_view argument) {
  if (worker.rank() > 0) worker.set("loaded", array<double>({-1}, Doubles(worker.rank(), 7)));
  return std::to_string(worker.rank()) + '/' + std::to_string(worker.team_size()) + argument[0];
});

// The last host has two workers, and the others one.
Team uneven_team() { return team_of(launched_hosts() + 1); }

Function summing(Team& team, const char* name) {
  const Expr x = input<double>("x", {rows, Dim("n")});
  const Expr scale = input<double>("scale", {});
  return team.function({.name = name, .inputs = {x, scale}, .outputs = {sum(x * scale)}});
}

TEST_CASE("a cancel on one host ends the call on all") {
  Team team = tutti::fork({.workers = 2, .device = device()});
  const Function f = summing(team, "f");
  const CancelToken token;
  if (team.host() == 1) token.cancel();
  CHECK_THROWS_AS(f({ones<double>({9, 2}), 1}, {.cancel = token}), Cancelled);
  CHECK_THROWS_AS(f.solo({ones<double>({9, 2}), 1}, {.cancel = token}), Cancelled);
  CHECK(f({ones<double>({9, 2}), 1})[0].item<double>() == 18);
}

TEST_CASE("ranks are global, and every host gets every result") {
  Team team = uneven_team();
  REQUIRE(team.hosts() == launched_hosts());
  CHECK(team.host() == launched_host());
  CHECK(team.size() == team.hosts() + 1);
  CHECK(team.pids().size() == (team.host() == team.hosts() - 1 ? 2 : 1));
  CHECK(team.from_each_host(std::string(team.host(), 'x')).at(1) == "x");

  const Expr x = input<double>("x", {rows});
  const Function f = team.function({.inputs = {x}, .outputs = {x - mean(x), max(x)}});
  const Array values = array<double>({5}, {1, 2, 3, 4, 10});
  for (const std::vector<Array>& results :
       {f({values}), f({values}, {.slices = 2}), f.solo({values})}) {
    check_near(results[0], {-3, -2, -1, 0, 6});
    check_near(results[1], {10});
  }
}

TEST_CASE("hosts whose data differ are refused, if a call uses the rows that differ") {
  Team team = uneven_team();
  const Expr x = input<double>("x", {rows});
  const Expr table = input<double>("table", {Dim("n")});
  const Function f = team.function({.inputs = {x, table}, .outputs = {sum(x) + sum(table)}});
  const Array equal = ones<double>({20'000});
  Array own = equal.copy();
  own.values<double>()[15'000] = team.host();
  using Rows = std::vector<std::int64_t>;
  CHECK_REFUSED(f({own, equal}), "same data");
  CHECK_REFUSED(f({equal, own}), "same data");
  CHECK_REFUSED(f({own, equal}, {.batch = Rows{3, 15'000}}), "same data");
  check_near(f({own, equal}, {.batch = Rows{3, 15'001}})[0], {20'002});
  check_near(f({own, equal}, {.batch = Range{0, 15'000}})[0], {35'000});
  CHECK_REFUSED(team.scatter(shared("v", zeros<double>({0}), {rows}), own), "same data");
}

TEST_CASE("variables start from host 0's values") {
  Team team = uneven_team();
  const double own = team.host();
  const Shared copied = shared("copied", scalar(own + 5));
  const Shared sliced = shared("sliced", array<double>({-1}, Doubles(9, own + 5)), {rows});
  const Function f = team.function({.outputs = {{copied + 0, Reduce::max}, max(sliced)}});
  for (const Array& result : f({})) check_near(result, {5});
}

TEST_CASE("a host loads its own shard, by itself or by a task, and it stays there") {
  Team team = uneven_team();
  const Shared data = shared("loaded", zeros<double>({0}), {rows});
  const Function total = team.function({.outputs = {sum(data)}});
  team.distribute();
  const std::uint64_t before = team.bytes_sent();
  team.scatter_shard(data, array<double>({-1}, Doubles(10'000 * team.host() + 1, team.host())));
  check_near(total({})[0], {team.hosts() == 2 ? 10'001.0 : 10'001.0 + 2 * 20'001});
  CHECK(team.bytes_sent() - before < 4000);
  CHECK(team.shapes(data).back() == Shape{5'000 * (team.hosts() - 1)});

  const std::vector<std::string> replies = team.run(loader, "!");
  CHECK(replies.at(2) == "2/" + std::to_string(team.size()) + '!');
  check_near(team.get(data, 2), {7, 7});
  check_near(team.get(data, 0), {0});
}

// The bytes that this host sends in a step of training a matrix of 1 MiB, and the step's gradient.
std::pair<double, Array> one_step(ForkOptions options) {
  options.device = device();
  Team team = tutti::fork(options);
  const Shared w = shared("w", zeros<float>({512, 512}));
  const Expr x = input<float>("x", {rows, 512});
  const Function step =
      team.function({.inputs = {x}, .updates = {{w, grad(sum(matmul(x, w) * x), w)}}});
  team.distribute();
  const std::uint64_t before = team.bytes_sent();
  step({random_array({12, 512}, 1, DType::f32)});
  return {static_cast<double>(team.bytes_sent() - before), team.get(w)};
}

TEST_CASE("a host sends as much for many workers as for one, and half with compression") {
  const auto [one, exact] = one_step({.workers = 1});
  const auto [many, same_again] = one_step({.workers = 2});
  const auto [compressed, rough] = one_step({.workers = 2, .compress_gradients = true});
  const double due = 2.0 * (1 << 20) * (launched_hosts() - 1) / launched_hosts();
  if (device() == DeviceKind::cpu) check_close({one, many, compressed}, {due, due, due / 2}, 0.01);
  CHECK(near(doubles(same_again), doubles(exact)));
  CHECK(near(doubles(rough), doubles(exact), 0.03));
  CHECK(!near(doubles(rough), doubles(exact)));
}

TEST_CASE("messages longer than one piece, or with TUTTI_TEST_MIB=2200 than MPI can count" *
          doctest::skip(device() != DeviceKind::cpu || launched_hosts() > 2)) {
  const char* asked = std::getenv("TUTTI_TEST_MIB");
  const std::int64_t count = (asked != nullptr ? std::atoll(asked) : 33) << 17;
  Team team = team_of(2);
  const Shared v = shared("v", zeros<std::int64_t>({0}), {Dim("n")});
  const auto holds = [&](std::int64_t factor, int rank) {
    const auto values = team.get(v, rank).values<std::int64_t>();
    bool right = std::ssize(values) == count;
    for (std::int64_t i = count - 1; right && i >= 0; i -= 997) right = values[i] == factor * i;
    return right;
  };
  {
    Array value = zeros<std::int64_t>({count});
    const auto values = value.values<std::int64_t>();
    for (std::int64_t i = count - 1; i >= 0; i -= 997) values[i] = i;
    team.set(v, value, 0);
  }
  team.all_gather(v);
  team.all_reduce(v, Reduce::sum);
  team.set(v, zeros<std::int64_t>({0}), 0);
  CHECK(holds(2, 1));
}

// Losses of a few steps of a model with two stages, and experts in the second.
// With no slices, rank 0 runs it alone.
Doubles spread_losses(Team team, int slices) {
  const nn::Module net(3);
  const Expr x = input<float>("x", {rows, 6});
  const Expr hidden = end_stage(tanh(nn::linear(net["first"], x, 5)));
  const auto expert = [](const nn::Module& own, const Expr& in) { return nn::linear(own, in, 6); };
  const nn::Mixture mixed = nn::mixture(net["mixture"], hidden, expert, {.experts = 3, .top_k = 2});
  const Expr loss = mean((mixed.output - x) * (mixed.output - x));
  std::vector<Update> updates;
  for (const Shared& weight : net.parameters())
    updates.push_back({weight, weight - 0.5 * grad(loss, weight)});
  const Function step = team.function({.inputs = {x}, .outputs = {loss}, .updates = updates});
  Doubles losses;
  for (int turn = 0; turn < 3; ++turn) {
    const Array batch = random_array({13, 6}, turn, DType::f32);
    const auto results = slices == 0 ? step.solo({batch}) : step({batch}, {.slices = slices});
    losses.push_back(results[0].item<double>());
  }
  return losses;
}

TEST_CASE("stages and experts give the losses of one worker") {
  const Doubles alone = spread_losses(team_of(4), 0);
  check_close(spread_losses(team_of(4), 1), alone, 1e-5);
  check_close(spread_losses(team_of(4), 3), alone, 1e-5);
}

TEST_CASE("an error on any host is thrown on all, and the next call works") {
  Job job(launched_hosts() == 2 ? 2 : 1);
  for (int rank = 0; rank < job.team.size(); ++rank) {
    for (const Fault fault : {Fault::throws, Fault::throws_late}) {
      check_error([&] { job.call(fault, rank); }, {"rank " + std::to_string(rank), "bad reading"});
    }
    CHECK(job.call() == job.team.size());
  }
  CHECK(job.calls() == job.team.size());
}

TEST_CASE("a failure leaves no message behind, though long ones were under way") {
  Team team = uneven_team();
  const Expr codes = input<std::int32_t>("codes", {rows});
  const Expr ones = reshape(faulty({codes}, {DType::f32, {rows}}), {rows, 1});
  const Expr scale = input<float>("scale", {});
  const Function f = team.function(
      {.inputs = {codes, scale}, .outputs = {min(sum(ones * full({1, 200'000}, 1) * scale, 0))}});
  for (int rank = 0; rank < team.size(); ++rank) {
    Array faults = zeros<std::int32_t>({team.size()});
    faults.values<std::int32_t>()[rank] = static_cast<std::int32_t>(Fault::throws_late);
    CHECK_THROWS_AS(f({faults, -1}), WorkerError);
    check_near(f({zeros<std::int32_t>({team.size()}), 2})[0], {2.0 * team.size()});
  }
}

TEST_CASE("a collective on more variables than a rank can queue at once") {
  Team team = uneven_team();
  std::vector<Shared> variables;
  variables.reserve(300);
  for (int i = 0; i < 300; ++i) variables.push_back(shared("v", scalar(i * 1.0)));
  team.all_reduce(variables, Reduce::sum);
  for (double due = 0; const Array& total : team.get(variables))
    check_near(total, {std::exchange(due, due + team.size())});
}

TEST_CASE("a worker that dies or stalls is lost on all hosts, and a restart mends the team" *
          doctest::skip(device() != DeviceKind::cpu)) {
  Job job(2, 1s);
  const auto lost_rank = [&](Fault fault, int rank) {
    try {
      job.call(fault, rank);
    } catch (const WorkerLost& lost) {
      CHECK_THROWS_AS(job.call(), WorkerLost);
      job.team.restart();
      return lost.rank();
    }
    return -1;
  };
  CHECK(lost_rank(Fault::exits, 3) == 3);
  CHECK(job.call() == job.team.size());
  if (job.team.host() == 0) kill(job.team.pids()[1], SIGKILL);
  CHECK(lost_rank(Fault::dawdles, 0) == 1);
  if (launched_hosts() == 2) CHECK(lost_rank(Fault::hangs, 3) == 3);
  CHECK(job.calls() == 1);
}

TEST_CASE("hosts must write alike to their views, however long each keeps its own" *
          doctest::skip(device() != DeviceKind::cpu)) {
  Team team = uneven_team();
  const Shared w = shared("w", zeros<double>({2}));
  const Function total = team.function({.outputs = {sum(w)}});
  team.view(w).values<double>()[0] = team.host();
  CHECK_REFUSED(total(), "different values through their views of 'w'");
  CHECK_REFUSED(team.get(w), "different values");
  Array kept = team.view(w);
  kept.values<double>()[0] = 3;
  if (team.host() != 0) kept = Array();
  check_near(total()[0], {3});
  if (team.host() == 0) kept.values<double>()[1] = 1;
  CHECK_REFUSED(total(), "different values");
  team.broadcast(w, ones<double>({2}));
  check_near(total()[0], {2});
}

TEST_CASE("a call on each host's own rows is the call on all of them, joined") {
  Team team = uneven_team();
  const Expr x = input<double>("x", {rows, 2});
  const Expr noise = input<double>("noise", {rows});
  const Shared w = shared("w", ones<double>({2}));
  const Expr y = matmul(x - mean(x, 0), w) + noise + uniform({rows}, DType::f64);
  const Function f = team.function({.inputs = {x, noise},
                                    .outputs = {cumsum(y, 0), grad(sum(square(y)), w)},
                                    .minibatch = {noise}});
  const Array xs = random_array({12, 2}, 1), noises = random_array({12}, 2);
  for (const std::vector<std::int64_t>& ends :
       {std::vector<std::int64_t>{0, 7, 8, 12}, {0, 0, 5, 5}}) {
    const std::int64_t first = ends[team.host()], end = ends[team.host() + 1],
                       all = ends[team.hosts()];
    f.set_finished_calls(0);
    const auto want = f({xs.slice(0, all), noises.slice(0, all)});
    std::vector<std::int64_t> own(end - first);
    std::iota(own.begin(), own.end(), first);
    const std::pair<Array, Selection> ways[] = {
        {xs.slice(first, end), {}}, {xs, Range{first, end}}, {team.data(xs), own}};
    for (int slices = 1; const auto& [data, batch] : ways) {
      f.set_finished_calls(0);
      const auto got = f({data, noises.slice(first, end)},
                         {.batch = batch, .slices = slices++, .own_rows = true});
      for (const int i : {0, 1}) check_near(got[i], doubles(want[i]), 1e-12);
    }
  }
  CHECK_REFUSED(f.solo({xs, noises}, {.own_rows = true}), "solo");
  const Function widths = summing(team, "widths");
  CHECK_REFUSED(widths({ones<double>({1, 1 + team.host()}), 1}, {.own_rows = true}),
                "own rows of f64[2]");
}

TEST_CASE("hosts that make different calls get an error that names both") {
  Team team = uneven_team();
  const bool odd = team.host() == 1;
  const Function f = summing(team, "first");
  const Function g = summing(team, "second");
  const Array x = random_array({6, 2}, 1);
  const Shared v = shared("v", scalar(1.0));
  team.get(v);
  check_error([&] { (odd ? g : f)({x, 1}); }, {"host 0 calls first", "host 1 calls second"});
  check_error([&] { f({random_array({6, odd ? 3 : 2}, 1), 1}); }, {"[6, 2]", "[6, 3]"});
  check_error([&] { f({x, 1}, {.batch = Range{0, odd ? 3 : 4}}); }, {"0 to 4", "0 to 3"});
  check_error([&] { f({x, 1}, {.batch = std::vector<std::int64_t>{1, odd}}); }, {"2 rows #"});
  check_error([&] { f({x, odd ? 2 : 1}); }, {"same calls"});
  check_error([&] { odd ? void(team.get(v)) : team.all_reduce(v); },
              {"the avg of 'v'", "gets 'v'"});
  if (odd) CHECK_REFUSED(f({x}), "is missing");
  check_error([&] { f({x, 1}); }, {"host 1 calls first", "failed call"});
  check_error([&] { team_of(1, odd); }, {"seed 0", "seed 1"});
  check_near(f({array<double>({3, 1}, {1, 2, 3}), 2})[0], {12});
  CHECK_REFUSED(repl(team), "hosts");
}

}  // namespace
}  // namespace tutti::test
