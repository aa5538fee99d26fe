// The commands `nan` and `time`. Both make dry runs, which the ranks observe step by step.
#include "core/summary.hpp"
#include "master/trace/profile.hpp"
#include "repl/commands/commands.hpp"
#include "repl/commands/placement.hpp"
#include "repl/language/invocation.hpp"

namespace tutti::detail::prompt {
namespace {

void note_flaws(const std::string& subject, const Array& value) {
  const Summary summary = summarize(value);
  if (summary.finite()) return;
  std::cout << cat("note: ", subject, " already holds ", summary.describe_non_finite(),
                   value.shape().empty()
                       ? ""
                       : cat(", first at ", position_of(summary.first_non_finite, value.shape())),
                   '\n');
}

void note_flawed_sources(Session& session, const Invocation& call) {
  const Definition& definition = callable_of(call.function).definition();
  for (std::size_t i = 0; i < call.arguments.size(); ++i)
    note_flaws(cat("the argument for '", source_name(definition.inputs()[i]), "'"),
               call.arguments[i]);
  for (const Shared& variable : definition.variables_read()) {
    for (const int rank : owners_of(session, variable))
      note_flaws(cat(typed_form(variable.name()), '@', rank), session.team.get(variable, rank));
  }
}

}  // namespace

void warn_of_nans(Session& session) try {
  constexpr std::size_t most_named = 3;
  std::vector<std::string> flawed;
  for (const auto& [name, variable] : session.variables()) {
    const auto stored = [&]() -> std::optional<Consistency> {
      const TeamLock team = session.lock();
      if (!team.store().contains(variable) || team.store().entry(variable).is_unset) return {};
      return team.store().entry(variable).consistency;
    }();
    if (!stored || !is_float(variable.dtype())) continue;
    for (const int rank : stored->identical ? std::vector{0} : owners_of(session, variable)) {
      if (summarize(session.team.get(variable, rank)).nans == 0) continue;
      flawed.push_back(typed_form(name));
      break;
    }
  }
  if (std::exchange(session.prompt_state->with_nans, flawed) == flawed || flawed.empty()) return;
  const std::size_t more = flawed.size() - std::min(flawed.size(), most_named);
  flawed.resize(flawed.size() - more);
  std::cerr << cat(
      "a NaN has already reached ", join_strings(flawed, ", "),
      more > 0 ? cat(" and ", more, " more") : "",
      ", so `nan` would only find that again.\nTo catch the step that made it, run the program "
      "with ",
      "TUTTI_CHECK_NAN=1: that call then throws,\nnames the op, and changes nothing.\n");
} catch (const Error&) {  // A worker is lost. The prompt must open all the same, for `restart`.
  return;
}

void find_nans(Session& session, const Line& line) {
  const Invocation call(session, line.items[0]);
  const std::vector<Log> logs = call.dry_run({.as_written = true, .finds_nans = true}).logs;
  std::multimap<std::pair<bool, int>, std::pair<int, std::string>> found;  // Escapes come first.
  for (int rank = 0; rank < std::ssize(logs); ++rank) {
    for (const Log::Finding& finding : logs[rank].findings)
      found.insert({{!finding.escapes, finding.step}, {rank, finding.text}});
  }
  if (found.empty()) {
    std::cout << "no op made a NaN or an infinity\n";
  } else {
    const auto& [standing, first] = *found.begin();
    std::cout << "rank " << first.first << ": " << first.second << '\n';
    if (standing.first) std::cout << "but nothing of that reaches an output or an update\n";
    std::vector<int> others;
    for (const auto& [other_standing, other] : found) {
      if (other_standing == standing && other.first != first.first) others.push_back(other.first);
    }
    if (!others.empty()) std::cout << "the same step does so on " << ranks_text(others) << '\n';
  }
  note_flawed_sources(session, call);
}

void time_call(Session& session, const Line& line) {
  constexpr auto long_enough = std::chrono::milliseconds(200);
  constexpr int most_calls = 100;
  const Invocation call(session, line.items[0]);
  call.dry_run({.times = true});  // This one is not counted, since it makes the plans.
  Profile profile;
  int calls = 0;
  Clock::duration total{};
  for (; calls < most_calls && total < long_enough; ++calls) {
    const Clock::time_point start = Clock::now();
    const std::vector<Log> logs = call.dry_run({.times = true}).logs;
    total += Clock::now() - start;
    profile.add(logs);
  }
  const std::chrono::duration<double, std::nano> each = total / calls;
  std::cout << "a call takes " << duration_text(each.count()) << " with the timers on (the mean of "
            << calls << ")\n"
            << profile.report(calls);
}

}  // namespace tutti::detail::prompt
