// A small job whose kernel misbehaves on the rank, and in the way, that its input says.
#pragma once

#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <stdexcept>
#include <thread>

#include "test/support/teams.hpp"

namespace tutti::test {

using namespace std::chrono_literals;

enum class Fault {
  none,
  throws,
  throws_int,
  throws_late,
  crashes,
  overflows_stack,
  aborts,
  exits,
  hangs,
  dawdles
};

inline int recurse(int depth) {
  volatile int kept = depth;
  return depth < 0 ? 0 : recurse(depth + 1) + kept;
}

// Time during which the process is stopped does not count.
inline void dawdle(std::chrono::milliseconds time) {
  for (; time > 0ms; time -= 20ms) std::this_thread::sleep_for(20ms);
}

inline void commit(Fault fault) {
  switch (fault) {
    case Fault::none: return;
    case Fault::throws_late: dawdle(60ms); [[fallthrough]];  // The others are asleep by then.
    case Fault::throws: throw std::runtime_error("bad reading");
    case Fault::throws_int: throw 7;
    case Fault::crashes: raise(SIGSEGV); return;
    case Fault::overflows_stack: recurse(0); return;
    case Fault::aborts: std::abort();
    case Fault::exits: std::exit(3);
    case Fault::hangs: return dawdle(10min);
    case Fault::dawdles: return dawdle(200ms);
  }
}

// These are registered before main, and so before the first fork. The kernel gives ones.
inline const Kernel faulty = kernel("faulty", [](KernelCall& call) {
  for (const std::int32_t code : call.input(0).values<std::int32_t>())
    commit(static_cast<Fault>(code));
  for (float& value : call.output(0).values<float>()) value = 1;
});

// Runs a function without captures. Workers are copies of the program, so its address holds there.
using Deed = void (*)(Worker&);
inline const Task doer = task("doer", [](Worker& worker, std::string_view bytes) {
  Deed deed = nullptr;
  bytes.copy(reinterpret_cast<char*>(&deed), sizeof deed);
  deed(worker);
  return std::string();
});
inline void on_every_rank(Team& team, Deed deed) {
  team.run(doer, {reinterpret_cast<const char*>(&deed), sizeof deed});
}

struct Job {
  explicit Job(int workers = 3, std::optional<std::chrono::milliseconds> timeout = {})
      : team(tutti::fork({.workers = workers, .device = device(), .timeout = timeout})) {
    const Expr codes = input<std::int32_t>("codes", {rows});
    const Expr count = sum(faulty({codes}, {DType::f32, {rows}}));
    step =
        team.function({.inputs = {codes}, .outputs = {count}, .updates = {{total, total + count}}});
  }

  // Gives each rank one row, and returns their number. The others wait in a collective for `rank`.
  int call(Fault fault = Fault::none, int rank = 0) const {
    Array codes = zeros<std::int32_t>({team.size()});
    codes.values<std::int32_t>()[rank] = static_cast<std::int32_t>(fault);
    return step({codes})[0].item<int>();
  }

  // The number of calls that took effect, or -1 if the ranks disagree.
  int calls() {
    const auto totals = team.gather(total).values<float>();
    for (const float each : totals) {
      if (each != totals[0]) return -1;
    }
    return static_cast<int>(totals[0]) / team.size();
  }

  Team team;
  Shared total = shared("total", scalar(0.0F));
  Function step;
};

}  // namespace tutti::test
