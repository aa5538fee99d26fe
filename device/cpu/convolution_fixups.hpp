// Corrects the results of a fast convolution where work::Convolution promises exactness.
//
// The fast algorithms multiply by zeros that are no part of the sum, such as padding, or mix the
// pixels of neighbouring windows and separate them again. That only changes the rounding, with two
// exceptions: a sum of zeros may not come out as zero, and an infinity or a NaN may spread to sums
// that do not contain it. These functions run after the fast launch, and recompute such sums.
#pragma once

#include "device/cpu/launch.hpp"

namespace tutti::detail::cpu {

// The number of elements in one of a convolution's three buffers.
std::int64_t buffer_size(const work::Convolution& work, int buffer);
// Whether every element of that buffer is finite.
bool is_finite(const work::Convolution& work, Buffers io, int buffer);

// Recomputes, term by term, each result that is not finite.
void recompute_non_finite(const work::Convolution& work, Buffers io);
// Sets to zero the pixels whose windows hold only zeros. It needs f32, square filters, one group,
// a stride and a dilation of 1, and less padding than taps.
void clear_zero_windows(const work::Convolution& work, Buffers io);

// A launch that multiplies padding as zeros makes NaN of an infinite factor. This says, after it
// has run, whether that may have happened.
bool may_have_spread(const work::Convolution& work, Buffers io);
// Wraps such a launch, in f32 or f64.
std::unique_ptr<Launch> ignoring_padding(const work::Convolution& work,
                                         std::unique_ptr<Launch> fast);

}  // namespace tutti::detail::cpu
