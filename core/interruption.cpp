#include "core/interruption.hpp"

#include <utility>

namespace tutti::detail {
namespace {

thread_local const std::function<void()>* current_check = nullptr;

}  // namespace

Interruptible::Interruptible(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(current_check, &check_)) {}

Interruptible::~Interruptible() { current_check = outer_; }

void interruption_point() {
  if (current_check != nullptr) (*current_check)();
}

}  // namespace tutti::detail
