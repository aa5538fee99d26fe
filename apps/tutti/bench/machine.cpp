#include "bench/machine.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "bench/fma.hpp"
#include "bench/timing.hpp"
#include "text.hpp"
#include "tutti/ops.hpp"

namespace tutti::app::bench {
namespace {

constexpr std::int64_t mebibyte = 1 << 20;

// Each worker allocates this for itself, so that the memory lies near that worker's core.
std::vector<std::byte> worker_memory;

Task task_of(const char* name, void (*body)(std::string_view argument)) {
  return task(name, [body](Worker&, std::string_view argument) {
    body(argument);
    return std::string();
  });
}

// Returns each worker's share of four times the last-level cache. It is clamped, since a virtual
// machine may report the cache of the whole server.
std::int64_t bytes_beyond_cache(int workers) {
  const std::int64_t share = 4 * sysconf(_SC_LEVEL3_CACHE_SIZE) / workers / mebibyte;
  return std::clamp<std::int64_t>(share, 32, 256) * mebibyte;
}

struct Sized {
  std::int64_t side;
  double seconds;
};

// Times `step` on every worker, on the largest square matrix that the time allows.
Sized time_on_square(Team& team, double seconds, Expr (*step)(const Expr&)) {
  constexpr std::int64_t largest = 8192;
  for (std::int64_t side = 128; true; side *= 2) {
    const Shared from = shared("from", ones<float>({side, side}));
    const Shared to = shared("to", zeros<float>({side, side}));
    const Function call = team.function({.updates = {{to, step(from), Scope::worker}}});
    const auto best = [&](double limit) { return time_repeats({limit}, [&] { call(); }).best; };
    if (side == largest || best(0) > seconds / 20) return {side, best(seconds)};
  }
}

}  // namespace

Machine::Machine()
    : multiply_add_(
          task("multiply-add",
               [](Worker&, std::string_view) { return cat(widest_loops().multiply_add()); })),
      reserve_(task_of("reserve",
                       [](std::string_view bytes) {
                         worker_memory = std::vector<std::byte>(std::stoull(std::string(bytes)));
                       })),
      read_(task_of("read", [](std::string_view) { widest_loops().read(worker_memory); })),
      copy_(task_of("copy", [](std::string_view) {
        const std::size_t half = worker_memory.size() / 2;
        std::memcpy(worker_memory.data() + half, worker_memory.data(), half);
      })) {}

double Machine::peak_flops(Team& team, double seconds) {
  if (peak_) return *peak_;
  if (team.device() == DeviceKind::cuda) {
    const auto [side, time] =
        time_on_square(team, seconds, [](const Expr& x) { return matmul(x, x); });
    peak_method_ = cat("No bare loop runs on a GPU: cuBLAS's f32 product of two matrices of ", side,
                       " by ", side, " stands in for the peak, which is somewhat higher.");
    return peak_.emplace(2.0 * side * side * side * team.size() / time);
  }
  const double each = std::stod(team.run(multiply_add_)[0]);
  peak_method_ = cat("The peak is a loop of f32 multiply-adds on registers of ",
                     widest_loops().vector_bits, " bits.");
  return peak_.emplace(each * team.size() /
                       time_repeats({seconds}, [&] { team.run(multiply_add_); }).best);
}

double Machine::cpu_bandwidth(Team& team, double seconds, std::int64_t bytes, Task pass) const {
  team.run(reserve_, cat(bytes));
  const double time = time_repeats({seconds}, [&] { team.run(pass); }).best;
  team.run(reserve_, "0");
  return static_cast<double>(bytes) * team.size() / time;
}

Table Machine::table(Team& team, double seconds) {
  Table table{"All workers at once, and the best repeat. ", {}, {{}}};
  const auto add = [&](const Column& column, double per_second) {
    table.columns.push_back(column);
    table.rows[0].emplace_back(per_second / 1e9);
  };
  add({"peak_gflops", "Peak GFLOP/s"}, peak_flops(team, seconds));
  table.method += peak_method_;
  const Column copy{"copy_gb_per_s", "Copy GB/s"};
  if (team.device() == DeviceKind::cuda) {
    const auto [side, time] = time_on_square(team, seconds, [](const Expr& x) { return x + 1; });
    add(copy, 2.0 * sizeof(float) * side * side * team.size() / time);
    table.method += cat(" Adding 1 to a matrix of ", side, " by ", side, " stands in for a copy.");
  } else {
    const std::int64_t bytes = bytes_beyond_cache(team.size());
    add({"read_gb_per_s", "Read GB/s"}, cpu_bandwidth(team, seconds, bytes, read_));
    add(copy, cpu_bandwidth(team, seconds, bytes, copy_));
    table.method += cat(" Each worker goes through ", bytes / mebibyte, " MiB of memory.");
  }
  table.method += " A copy counts what it reads and what it writes.";
  return table;
}

}  // namespace tutti::app::bench
