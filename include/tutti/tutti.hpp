// Includes all of tutti's public API. docs/api.md says which header has what.
#pragma once

#if __cplusplus < 202002L
#error "tutti needs C++20: compile with -std=c++20"
#endif

#include "tutti/array.hpp"
#include "tutti/cancel.hpp"
#include "tutti/debug.hpp"
#include "tutti/error.hpp"
#include "tutti/expr.hpp"
#include "tutti/function.hpp"
#include "tutti/io.hpp"
#include "tutti/kernel.hpp"
#include "tutti/nn.hpp"
#include "tutti/ops.hpp"
#include "tutti/team.hpp"
