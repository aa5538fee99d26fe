// A call of a function as it was typed, such as f(xs, 0.1, batch=0:8, slices=2), with its arguments
// and options evaluated. Commands can then run it on the team, solo or as a dry run.
#pragma once

#include "repl/language/session.hpp"

namespace tutti::detail::prompt {

struct Invocation {
  Invocation(Session& session, const Term& call);

  Value run(bool solo) const;  // Returns an array, or a list of them for several outputs.
  DryRunResult dry_run(const DryRun& how) const;

  Function function;
  std::vector<Array> arguments;
  CallOptions options;

 private:
  std::vector<std::string>& changes_;  // Session::changes, where `run` notes an update.
};

// Evaluates a choice of rows, which is `begin:end` or an array of indices.
Selection selection_of(Session& session, const Term& term);

}  // namespace tutti::detail::prompt
