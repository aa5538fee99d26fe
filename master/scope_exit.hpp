// Runs a function when a scope is left, normally or by an exception.
#pragma once

#include <utility>

namespace tutti::detail {

template <class Action>
class ScopeExit {
 public:
  explicit ScopeExit(Action action) : action_(std::move(action)) {}
  ScopeExit(const ScopeExit&) = delete;
  ~ScopeExit() { action_(); }

 private:
  Action action_;
};

}  // namespace tutti::detail
