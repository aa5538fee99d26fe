// The instruction sets for which Highway makes a copy of the kernels. Include it before Highway.
//
// Each copy costs build time, and the kernels need vectors whose width is a constant. The mask
// lists the targets to keep, because each new Highway adds variants of AVX-512, which it would
// prefer on the newest processors and for which nothing here is tuned.
#pragma once

#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_SCALAR))
// The baseline is then HWY_SCALAR with every compiler. Highway's emulated vectors give 0 for x / 0.
#define HWY_BROKEN_EMU128 1
