// The floating-point mode that tutti computes in, on every rank: IEEE 754's default, which rounds
// to the nearest value, keeps subnormal numbers, and traps nothing.
#pragma once

#include <cfenv>

namespace tutti::detail {

// Puts the thread in that mode while it lives, and then gives the program its own back.
class StandardFloatMode {
 public:
  StandardFloatMode() {
    fegetmode(&programs_);
    enter();
  }
  StandardFloatMode(const StandardFloatMode&) = delete;
  ~StandardFloatMode() { fesetmode(&programs_); }

  static void enter() { fesetmode(FE_DFL_MODE); }

 private:
  femode_t programs_{};
};

}  // namespace tutti::detail
