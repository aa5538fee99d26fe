// The floating-point mode that tutti computes in, on every rank: IEEE 754's default, which rounds
// to the nearest value, keeps subnormal numbers, and traps nothing.
#pragma once

#include <cfenv>

namespace tutti::detail {

// Puts the thread in that mode for a scope, and then restores the program's own mode.
class StandardFloatMode {
 public:
  StandardFloatMode() {
    fegetmode(&programs_);
    enter();
  }
  StandardFloatMode(const StandardFloatMode&) = delete;
  ~StandardFloatMode() { fesetmode(&programs_); }

  // For a thread of tutti's own, which has no mode to restore.
  static void enter() { fesetmode(FE_DFL_MODE); }

 private:
  femode_t programs_{};
};

}  // namespace tutti::detail
