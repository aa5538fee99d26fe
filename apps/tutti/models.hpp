// The models that `tutti train` knows.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "tutti/nn.hpp"

namespace tutti::app {

// From samples, f32 [rows, ...], to logits, [rows, classes]. The parameters go in `net`.
using Model = std::function<Expr(const nn::Module& net, const Expr& x, std::int64_t classes)>;

Model find_model(const std::string& name);  // Throws Error if there is none.
std::string model_names();

}  // namespace tutti::app
