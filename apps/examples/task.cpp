// A task runs once on every worker and returns bytes, of any length: here, a list of primes.
#include "check.hpp"

int main() {
  const tt::Task primes = tt::task("primes", [](tt::Worker& worker, std::string_view argument) {
    const int share = std::stoi(std::string(argument)) / worker.team_size();
    std::string found;
    for (int n = worker.rank() * share; n < (worker.rank() + 1) * share; ++n) {
      int divisor = 2;
      while (divisor < n && n % divisor != 0) ++divisor;
      if (divisor == n) found += std::to_string(n) + ' ';
    }
    return found;
  });
  tt::Team team = tt::fork({.workers = 3});

  const std::vector<std::string> lists = team.run(primes, "30");
  for (const std::string& list : lists) std::cout << list << '\n';
  check(lists == std::vector<std::string>{"2 3 5 7 ", "11 13 17 19 ", "23 29 "},
        "each worker sent the primes of its own range");
}
