#include "test/apps/command.hpp"

#include <fcntl.h>
#include <pty.h>
#include <sys/wait.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "tutti/io.hpp"

namespace tutti::test {

Array pattern(const Shape& shape, std::int64_t salt) {
  Array result = zeros<std::uint8_t>(shape);
  const auto bytes = result.values<std::uint8_t>();
  for (std::int64_t i = 0; i < result.size(); ++i) bytes[i] = (7 * i * i + salt * i) % 251;
  return result;
}

Command::Command() {
  for (int row = 0; std::int64_t& label : y.values<std::int64_t>()) label = row++ % 3;
  save_npz(folder / "data.npz", {{"x", x}, {"y", y}, {"x_val", x}, {"y_val", y}});
}

Outcome Command::run(const std::string& arguments, std::optional<unsigned short> columns,
                     const std::string& setup) const {
  int ends[2];
  const winsize size{24, columns.value_or(0), 0, 0};
  REQUIRE((columns ? openpty(&ends[0], &ends[1], nullptr, nullptr, &size) : pipe(ends)) == 0);
  const std::string script = setup + " export TERM=xterm; exec \"$0\" 2>stderr " + arguments;
  const pid_t child = ::fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    dup2(ends[1], STDOUT_FILENO);
    for (const int end : ends) close(end);
    if (chdir(folder.path().c_str()) == 0) {
      execl("/bin/sh", "sh", "-c", script.c_str(), TUTTI_COMMAND, nullptr);
    }
    _exit(127);
  }
  close(ends[1]);
  std::string out;
  char buffer[4096];
  // This ends only when the command and all of its workers are gone.
  for (ssize_t got = 0; (got = read(ends[0], buffer, sizeof buffer)) > 0;) out.append(buffer, got);
  close(ends[0]);
  int status = 0;
  waitpid(child, &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, out, contents_of(folder / "stderr")};
}

Report Command::train(const std::string& arguments) const {
  const Outcome outcome = run("train --json --dataset data.npz --batch-size 11 " + arguments);
  REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
  REQUIRE(outcome.out.find('\n') == outcome.out.size() - 1);
  const auto json = nlohmann::ordered_json::parse(outcome.out);
  Report report{{}, json.at("losses").get<std::vector<double>>(), {}};
  for (const auto& [key, value] : json.items()) {
    report.keys.push_back(key);
    if (value.is_number()) report.numbers[key] = value.get<double>();
  }
  return report;
}

}  // namespace tutti::test
