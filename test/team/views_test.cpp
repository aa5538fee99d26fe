// Team::view gives a variable's own memory. Team::get gives a value of the caller's own, even where
// the two share pages.
#include <sys/wait.h>
#include <unistd.h>

#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {
namespace {

const bool is_on_gpus = device() == DeviceKind::cuda;

const Task set_to_rank = task("set to rank", [](Worker& worker, std::string_view /*argument*/) {
  Array value = worker.get("w");
  std::ranges::fill(value.values<double>(), worker.rank());
  worker.set("w", value);
  return std::string();
});

Array all(std::int64_t count, double value) {
  return array<double>({count}, Doubles(count, value));
}

}  // namespace

TEST_CASE("a view shows every change at one address, and what is written to it counts" *
          doctest::skip(is_on_gpus)) {
  for (const std::int64_t count : {5, 50'000}) {  // The first is swapped, the second overwritten.
    CAPTURE(count);
    Array view;
    {
      Team team = team_of(3);
      const Shared w = shared("w", ones<double>({count}));
      const Expr x = input<double>("x", {rows});
      const Function add = team.function({.inputs = {x}, .updates = {{w, w + sum(x)}}});
      view = team.view(w);
      add({all(4, 1)});
      CHECK(same(view, all(count, 5)));
      std::ranges::fill(view.values<double>(), 2);
      CHECK(same(team.get(w, 2), all(count, 2)));
      add.solo({all(4, 1)});
      CHECK(same(view, all(count, 6)));
      team.all_reduce(w, Reduce::sum);
      CHECK(same(view, all(count, 18)));
      team.broadcast(w, all(count, 1));
      add({view});  // It is read as it was before the call.
      CHECK(same(view, all(count, 1.0 + count)));
      CHECK(team.view(w).values<double>().data() == view.values<double>().data());
    }
    CHECK(same(view, all(count, 1.0 + count)));  // It outlives its variable and its team.
  }
}

TEST_CASE("while a view lives, its variable keeps its shape and its copies stay equal" *
          doctest::skip(is_on_gpus)) {
  Team team = team_of(2);
  const Shared first = shared("a", scalar(1.0));
  const Shared w = shared("w", ones<double>({3}), {Dim("n")});
  const Expr x = input<double>("x", {rows});
  const Function apart =
      team.function({.inputs = {x}, .updates = {{w, w + sum(x), Scope::worker}}});
  const Function grow = team.function({.updates = {{w, concatenate({w, w}, 0)}}});
  Array view = team.view(w);
  CHECK_REFUSED(team.broadcast(w, all(4, 0)), "change the shape of 'w'");
  CHECK_REFUSED(grow(), "change the shape of 'w'");
  CHECK_REFUSED(team.set(w, all(3, 0), 1), "different copies of 'w'");
  CHECK_REFUSED(team.scatter(w, all(6, 0)), "while a view of it lives");
  CHECK_REFUSED(apart({all(2, 1)}), "different copies of 'w'");
  CHECK_REFUSED(team.run(set_to_rank), "different copies of 'w'");
  const Shared last = shared("z", scalar(1.0));
  const std::vector<Array> five{scalar(5.0)};
  for (const std::vector<Array>& copies : {std::vector{all(4, 0)}, {all(3, 0), all(3, 2)}}) {
    CHECK_REFUSED(
        nn::restore(team, {first, w, last}, {{{"a", five}, {"w", copies}, {"z", five}}, {}}),
        "while a view");
    CHECK(team.get(first).item<double>() + team.get(last).item<double>() == 2);
  }
  CHECK(same(view, all(3, 1)));
  CHECK(doubles(team.gather(w)) == Doubles(6, 1));
  view = Array();
  team.run(set_to_rank);
  CHECK_REFUSED(team.view(w), "may differ");
  CHECK_REFUSED(team.view(shared("data", all(4, 0), {rows})), "spread over the workers");
}

TEST_CASE("a value that was read stays as it was, and writing to it changes no variable") {
  constexpr std::int64_t count = 50'000;
  Team team = team_of(3);
  const Shared w = shared("w", ones<double>({count}));
  const Function in_place = team.function({.updates = {{w, w + 1}}});
  const Function swapped = team.function({.updates = {{w, cumsum(w * 0, 0) + max(w) + 1}}});
  const Function moved = team.function({.updates = {{w, take(w + 1, arange(count), 0)}}});
  std::vector<Array> values;
  for (const Function& f : {in_place, in_place, moved, moved, moved, swapped, in_place}) {
    values.push_back(team.get(w));
    team.get(w).values<double>()[7] = -1;
    f();
  }
  values.push_back(team.get(w));
  if (!is_on_gpus) {
    Array view = team.view(w);
    std::ranges::fill(view.values<double>(), 9);
    values.push_back(team.get(w));
    std::ranges::fill(view.values<double>(), 0);
  }
  for (int due = 1; const Array& value : values) CHECK(same(value, all(count, due++)));
}

TEST_CASE("a forked child keeps a value that its parent has dropped" * doctest::skip(is_on_gpus)) {
  Team team = team_of(2);
  const Shared w = shared("w", ones<double>({50'000}));
  const Function add = team.function({.updates = {{w, w + 1}}});
  Array value = team.get(w);
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  const pid_t child = ::fork();
  if (char go = 0; child == 0)
    _exit(read(ends[0], &go, 1) == 1 && value.values<double>()[30'000] == 1 ? 0 : 1);
  value = Array();
  add();
  CHECK(write(ends[1], "", 1) == 1);
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  for (const int end : ends) close(end);
}

}  // namespace tutti::test
