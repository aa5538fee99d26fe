// A call as it was typed: f(xs, 0.1, batch=0:8, slices=2).
#pragma once

#include "repl/language/session.hpp"

namespace tutti::detail::prompt {

struct Invocation {
  Invocation(Session& session, const Term& call);

  Value run(bool solo) const;  // An array, or a list of them.
  Rehearsed rehearse(const Rehearsal& how) const;

  Function function;
  std::vector<Array> arguments;
  CallOptions options;

 private:
  std::vector<std::string>& changes_;  // The session's.
};

// `begin:end`, or an array of indices.
Selection selection_of(Session& session, const Term& term);

}  // namespace tutti::detail::prompt
