// The command `check` compares a call on the team with the same call made solo, and on the
// reference device.
//
// Any value of a graph may be an output, and is then the one-device answer. So to find where two
// runs diverge, the function is made again with all its values as outputs.
#include <numeric>

#include "repl/commands/commands.hpp"
#include "repl/commands/comparison.hpp"
#include "repl/commands/placement.hpp"
#include "repl/commands/probes.hpp"
#include "repl/commands/specs.hpp"
#include "repl/language/invocation.hpp"

namespace tutti::detail::prompt {
namespace {

// The other side of a comparison.
struct Baseline {
  const char* name;
  Team& team;
  bool solo;
};

class Checker {
 public:
  Checker(Session& session, const Invocation& call, std::optional<double> tolerance)
      : session_(session),
        call_(call),
        original_(callable_of(call.function)),
        spec_(original_.spec()),
        tolerance_(tolerance),
        ours_(call.dry_run({.reads_updates = true})) {}

  void compare_with(const Baseline& baseline) const {
    const DryRunResult theirs = remade(baseline.team, spec_)
                                    ->dry_run(call_.arguments, call_.options,
                                              {.solo = baseline.solo, .reads_updates = true});
    Found found = outputs_against(theirs);
    if (!found) found = updates_against(theirs, baseline.solo);
    std::cout << baseline.name << ": " << found.value_or("agrees") << '\n' << std::flush;
    if (!found) return;
    const auto op = first_op_against(baseline);
    std::cout << "  " << (op ? "the first op that differs is " + *op : no_op_differs(baseline))
              << '\n';
  }

 private:
  using Found = std::optional<std::string>;

  // Makes a function on `team` that draws the same random numbers as the original.
  std::shared_ptr<Callable> remade(Team& team, const FunctionSpec& spec) const {
    auto callable = std::make_shared<Callable>(Access::state(team), spec);
    callable->draw_as(original_);
    return callable;
  }

  Found differ(const Array& ours, const Array& theirs) const {
    const double usual = by_dtype(ours.dtype(), 1e-4, 1e-4, 1e-4, 1e-4, 1e-4, 1e-10, 1e-2, 1e-3);
    return difference(ours, theirs, tolerance_.value_or(usual));
  }

  Found outputs_against(const DryRunResult& theirs) const {
    const std::vector<int>& chosen = call_.options.outputs;
    for (std::size_t i = 0; i < ours_.outputs.size(); ++i) {
      if (const Found found = differ(ours_.outputs[i], theirs.outputs[i]))
        return cat("output ", chosen.empty() ? i : chosen[i], " differs ", *found);
    }
    return std::nullopt;
  }

  // A solo call has one value for all ranks, or for a sliced variable all their rows end to end.
  Found updates_against(const DryRunResult& theirs, bool solo) const {
    for (std::size_t i = 0; i < ours_.updates.size(); ++i) {
      const auto& others = theirs.updates[i];
      std::int64_t rows = 0;
      for (const auto& [rank, value] : ours_.updates[i]) {
        Array other = solo ? others.begin()->second : others.at(rank);
        if (solo && is_sliced(spec_.updates[i].variable)) {
          rows += value.shape()[0];
          other = other.slice(rows - value.shape()[0], rows);
        }
        if (const Found found = differ(value, other)) {
          return cat("the update of ", typed_form(spec_.updates[i].variable.name()), '@', rank,
                     " differs ", *found);
        }
      }
    }
    return std::nullopt;
  }

  // `grad` is one op as it is written, so the search goes on inside it.
  Found first_op_against(const Baseline& baseline) const {
    const FunctionSpec spec = without_givens(spec_);
    const auto forward = first_of(probes_of(roots_of(spec)), spec, baseline);
    if (!forward) return std::nullopt;
    const auto backward = first_of(probes_within(forward->value), spec, baseline);
    return (backward ? backward : forward)->description;
  }

  // Returns the first probe whose values differ, with the difference added to its description.
  std::optional<Probe> first_of(const std::vector<Probe>& probes, FunctionSpec spec,
                                const Baseline& baseline) const {
    constexpr std::size_t at_a_time = 32;  // This bounds the memory that the outputs take.
    if (probes.empty()) return std::nullopt;
    const auto first_probe = static_cast<int>(spec.outputs.size());
    for (const Probe& probe : probes) spec.outputs.emplace_back(probe.value);
    const auto ours = remade(session_.team, spec);
    const auto theirs = remade(baseline.team, spec);
    CallOptions options = call_.options;
    for (std::size_t done = 0; done < probes.size(); done += at_a_time) {
      options.outputs.resize(std::min(at_a_time, probes.size() - done));
      std::iota(options.outputs.begin(), options.outputs.end(), first_probe + done);
      const auto a = ours->dry_run(call_.arguments, options, {}).outputs;
      const auto b = theirs->dry_run(call_.arguments, options, {.solo = baseline.solo}).outputs;
      for (std::size_t i = 0; i < a.size(); ++i) {
        if (const Found found = differ(a[i], b[i]))
          return Probe{probes[done + i].value, probes[done + i].description + ", " + *found};
      }
    }
    return std::nullopt;
  }

  std::string no_op_differs(const Baseline& baseline) const {
    const auto is_local = [](const Update& update) { return update.scope == Scope::worker; };
    if (baseline.solo && std::ranges::any_of(spec_.updates, is_local)) {
      return "no op differs, but a local update sees only its worker's rows; "
             "`all_reduce` the variable afterwards";
    }
    if (baseline.solo && std::ranges::any_of(spec_.outputs, [](const Output& output) {
          return output.reduce.has_value();
        }))
      return "no op differs, but an output that names a reduction is computed per micro-batch";
    return "no op differs in the master's values when each is kept apart";
  }

  Session& session_;
  const Invocation& call_;
  const Callable& original_;
  const FunctionSpec& spec_;
  std::optional<double> tolerance_;
  DryRunResult ours_;
};

std::optional<double> tolerance_in(Session& session, const Line& line) {
  if (line.items.size() < 2) return std::nullopt;
  const Term& term = setting_in(line.items[1], "tolerance");
  const double tolerance = Evaluator(session).array(term, DType::f64).item<double>();
  if (!(tolerance >= 0 && tolerance < 1e100)) reject(term.span, "expected a number from 0 up");
  return tolerance;
}

}  // namespace

void check_call(Session& session, const Line& line) {
  const Invocation call(session, line.items[0]);
  const Checker checker(session, call, tolerance_in(session, line));
  const auto& variables = callable_of(call.function).definition().variables();
  for (const Shared& variable : variables) {
    if (!differences_between_copies(session, variable).empty())
      std::cout << "note: the copies of " << variable.name() << " already differ; see `diff`\n";
  }
  checker.compare_with({"solo", session.team, true});
  Team reference =
      session.side_team(session.team.size(), DeviceKind::reference, session.state().seed);
  for (const Shared& variable : variables) {
    for (int rank = 0; rank < reference.size(); ++rank)
      reference.set(variable, session.team.get(variable, rank), rank);
  }
  checker.compare_with({"the reference device", reference, false});
}

}  // namespace tutti::detail::prompt
