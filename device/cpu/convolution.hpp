// The convolution algorithms, among which convolution.cpp chooses. Each takes f32 work with at
// least one image, and returns null for work that does not suit it.
#pragma once

#include "device/cpu/launch.hpp"

namespace tutti::detail::cpu {

std::unique_ptr<Launch> prepare_winograd(const work::Convolution& work, Context& context);
std::unique_ptr<Launch> prepare_direct(const work::Convolution& work, Context& context);
// These two take bf16 too.
std::unique_ptr<Launch> prepare_depthwise(const work::Convolution& work, Context& context);
std::unique_ptr<Launch> prepare_with_onednn(const work::Convolution& work, Context& context);
// This is the fallback: it takes every convolution, in f64 too.
std::unique_ptr<Launch> prepare_im2col(const work::Convolution& work, Context& context);

inline std::int64_t divide_up(std::int64_t count, std::int64_t by) { return (count + by - 1) / by; }

}  // namespace tutti::detail::cpu
