// All of tutti.
#pragma once

#include "tutti/array.hpp"
#include "tutti/debug.hpp"
#include "tutti/error.hpp"
#include "tutti/expr.hpp"
#include "tutti/function.hpp"
#include "tutti/io.hpp"
#include "tutti/kernel.hpp"
#include "tutti/nn.hpp"
#include "tutti/ops.hpp"
#include "tutti/team.hpp"
