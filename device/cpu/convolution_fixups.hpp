// Fast convolutions multiply by zeros that are no part of the sum, or mix the pixels of
// neighbouring windows and then take them apart. Neither shows beyond rounding, except where a sum
// is exactly zero or has a term that is not finite. These put such sums right, after the fast
// launch.
#pragma once

#include "device/cpu/launch.hpp"

namespace tutti::detail::cpu {

// The elements of one of a convolution's three buffers.
std::int64_t buffer_size(const work::Convolution& work, int buffer);
bool is_finite(const work::Convolution& work, Buffers io, int buffer);  // In all of them.

// Computes anew, term by term, each result that is not finite.
void recompute_non_finite(const work::Convolution& work, Buffers io);
// Sets to zero the pixels whose windows hold only zeros. For f32, with square filters, one group,
// a stride and a dilation of 1, and less padding than taps.
void clear_zero_windows(const work::Convolution& work, Buffers io);

// For a launch that takes padding for zeros, which an infinity turns into NaN.
std::unique_ptr<Launch> ignoring_padding(const work::Convolution& work,
                                         std::unique_ptr<Launch> fast);

}  // namespace tutti::detail::cpu
