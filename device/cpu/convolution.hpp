// The ways to do an f32 convolution of at least one image. Each gives null for work that does not
// suit it.
#pragma once

#include "device/cpu/launch.hpp"

namespace tutti::detail::cpu {

std::unique_ptr<Launch> prepare_winograd(const work::Convolution& work, Context& context);
std::unique_ptr<Launch> prepare_direct(const work::Convolution& work, Context& context);
std::unique_ptr<Launch> prepare_with_onednn(const work::Convolution& work, Context& context);
// This one suits all work, in f64 too.
std::unique_ptr<Launch> prepare_im2col(const work::Convolution& work, Context& context);

inline std::int64_t divide_up(std::int64_t count, std::int64_t by) { return (count + by - 1) / by; }

}  // namespace tutti::detail::cpu
