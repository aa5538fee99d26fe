// CallOptions::next and CallOptions::before_updates.
#include <csignal>

#include "test/cuda/child.hpp"
#include "test/support/checks.hpp"

namespace tutti::test {
namespace {

constexpr std::int64_t width = 8192;  // One row is large enough to be copied ahead.

// Row i is full of i + first.
Array numbered_rows(Team& team, std::int64_t count, float first = 0) {
  Array data = team.data(DType::f32, {count, width});
  for (std::int64_t i = 0; float& value : data.values<float>()) {
    const std::int64_t row = i++ / width;
    value = first + static_cast<float>(row);
  }
  return data;
}

// Returns the rows that each call has seen, in a process of its own.
template <class Body>
std::string rows_seen(int slices, Body body) {
  return in_child([&] {
    Team team = tutti::fork({.workers = 2, .device = DeviceKind::cuda});
    const Expr x = input<float>("x", {rows, width});
    const Function means = team.function({.inputs = {x}, .outputs = {mean(x, 1)}});
    std::string seen;
    body(team, [&](const Array& data, CallOptions options) {
      options.slices = slices;
      for (const double row : doubles(means({data}, options)[0]))
        seen += std::to_string(static_cast<int>(row)) + ' ';
      seen += "| ";
    });
    return seen;
  });
}

const Task nothing = task("nothing", [](Worker&, std::string_view) { return std::string(); });

using Indices = std::vector<std::int64_t>;

TEST_CASE("a call takes its own rows, whatever the one before has announced") {
  const auto calls = [](Team& team, auto call) {
    const Array data = numbered_rows(team, 6);
    const Array other = numbered_rows(team, 3, 10);
    call(data, {.batch = Range{0, 2}, .next = {{Indices{5, 1, 3}}}});
    call(data, {.batch = Indices{5, 1, 3}, .next = {{Range{2, 6}}}});
    call(data, {.batch = Range{2, 6}, .next = {{{}, {other}}}});
    call(other, {.next = {{Indices{2, 1}}}});
    call(other, {.batch = Indices{2, 0}, .next = {{Range{0, 2}}}});
    call(data, {.batch = Range{0, 2}, .next = {{Range{0, 2}}}});
    call(data, {.batch = Range{0, 5}, .next = {{Range{0, 0}}}});
  };
  for (const int slices : {1, 2})
    CHECK(rows_seen(slices, calls) ==
          "0 1 | 5 1 3 | 2 3 4 5 | 10 11 12 | 12 10 | 0 1 | 0 1 2 3 4 | ");
}

TEST_CASE("announced rows are copied during the call before, and serve only the next") {
  const auto calls = [](Team& team, auto call) {
    Array data = numbered_rows(team, 4);
    call(data, {.batch = Range{0, 2}, .next = {{Indices{3, 2}}}});
    std::ranges::fill(data.values<float>(), 9);
    call(data, {.batch = Indices{3, 2}});
    call(data, {.batch = Indices{3, 2}});
  };
  CHECK(rows_seen(1, calls) == "0 1 | 3 2 | 9 9 | ");
  const auto switched_off = [&](Team& team, auto call) {
    setenv("TUTTI_DISABLE", "next-batch", 1);
    calls(team, call);
  };
  CHECK(rows_seen(1, switched_off) == "0 1 | 9 9 | 9 9 | ");
}

TEST_CASE("announced rows are forgotten after another function's call, and after a restart") {
  const auto calls = [](Team& team, auto call) {
    Array data = numbered_rows(team, 2);
    const Function other = team.function({.outputs = {constant(ones<float>({1})) * 2}});
    call(data, {.next = CallOptions::Next{}});
    other({});
    std::ranges::fill(data.values<float>(), 9);
    call(data, {.next = CallOptions::Next{}});
    kill(team.pids()[1], SIGKILL);
    try {
      while (true) team.run(nothing);
    } catch (const WorkerLost&) {
      team.restart();
    }
    call(data, {});
  };
  CHECK(rows_seen(1, calls) == "0 1 | 9 9 | 9 9 | ");
}

TEST_CASE("a next batch with rows that do not exist is refused") {
  const std::string reply = rows_seen(
      1, [](Team& team, auto call) { call(numbered_rows(team, 4), {.next = {{Indices{4}}}}); });
  CHECK_MESSAGE(reply.find("in `next`") != std::string::npos, reply);
}

TEST_CASE("if before_updates throws, no variable changes and no random number is used up") {
  const std::string reply = in_child([] {
    Team team = tutti::fork({.workers = 2, .device = DeviceKind::cuda});
    const Shared count = shared("count", zeros<float>({1}));
    const Function step = team.function({.updates = {{count, count + 1}}});
    step({}, {.before_updates = [] {}});
    try {
      step({}, {.before_updates = [] { throw std::range_error("no"); }});
    } catch (const std::range_error&) {
      step({});
    }
    return std::to_string(team.get(count).item<float>()) + ' ' +
           std::to_string(step.finished_calls());
  });
  CHECK(reply == "2.000000 2");
}

}  // namespace
}  // namespace tutti::test
