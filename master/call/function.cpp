// The public Function is a shared handle on a Callable, which does the work.
#include "master/call/callable.hpp"

namespace tutti {
namespace {

detail::Callable& checked(const std::shared_ptr<detail::Callable>& callable) {
  if (!callable) detail::fail("this Function is empty; make one with Team::function");
  return *callable;
}

}  // namespace

std::vector<Array> Function::operator()(const Arguments& inputs, const CallOptions& options) const {
  return checked(callable_).call(inputs, options, /*solo=*/false);
}

std::vector<Array> Function::solo(const Arguments& inputs, const CallOptions& options) const {
  return checked(callable_).call(inputs, options, /*solo=*/true);
}

std::uint64_t Function::finished_calls() const {
  return checked(callable_).exchange_finished_calls({});
}

void Function::set_finished_calls(std::uint64_t count) const {
  checked(callable_).exchange_finished_calls(count);
}

}  // namespace tutti
