// The kinds of work that the reference device runs in files of their own. device.cpp has the rest.
#pragma once

#include <span>

#include "device/device.hpp"

namespace tutti::detail::reference {

// Elementwise programs run one element at a time, in double or 128-bit integers, and round each
// value to its dtype. They share no code with the CPU's interpreter.
void interpret(const work::Elementwise& program, std::span<void* const> buffers,
               const MicroBatch& micro_batch);

// Convolution and pooling add one tap at a time, in double.
void interpret(const work::Convolution& work, std::span<void* const> buffers);
void interpret(const work::Pooling& work, std::span<void* const> buffers);

// Attention takes one query at a time, in double.
void interpret(const work::Attention& work, std::span<void* const> buffers,
               const MicroBatch& micro_batch);

// The LSTM cell computes one element at a time, in double.
void interpret(const work::LstmCell& cell, std::span<void* const> buffers);

// Linear algebra uses textbook methods in double, none of them Eigen's.
void interpret(const work::LinearAlgebra& work, std::span<void* const> buffers);

}  // namespace tutti::detail::reference
