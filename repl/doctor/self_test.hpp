// The doctor's self-test: one small step of training on two workers, checked against plain loops.
#pragma once

#include "tutti/team.hpp"

namespace tutti::detail {

// Throws Error if a part of it fails, or gives a wrong answer.
void self_test(DeviceKind device);

}  // namespace tutti::detail
