// Generates one fused kernel for each elementwise program, with a statement for each of its values.
#include <algorithm>
#include <limits>

#include "core/message.hpp"
#include "device/cuda/kernels/kernels.hpp"

namespace tutti::detail::cuda {
namespace {

using Program = work::Elementwise;

// Returns the source of a function, in terms of the operands a, b and c, and the result's type T.
const char* expression(Fn fn, DType from, DType to) {
  const bool real = is_float(from);
  switch (fn) {
    case Fn::cast: return real && is_integer(to) ? "saturated<T>(a)" : "a";
    case Fn::neg: return real ? "-a" : "minus(T(0), a)";
    case Fn::abs: return real ? "fabs(a)" : "a < T(0) ? minus(T(0), a) : a";
    case Fn::sign: return "a != a ? a : T((a > T(0)) - (a < T(0)))";
    case Fn::relu: return "a < T(0) ? T(0) : a";
    case Fn::floor: return "floor(a)";
    case Fn::flush_subnormal:
      return f32_or_f64(from, "fabs(a) < T(0x1p-126) ? T(0) : a", "fabs(a) < 0x1p-1022 ? 0 : a");
    case Fn::sqrt: return "sqrt(a)";
    case Fn::exp: return "exp(a)";
    case Fn::log: return "log(a)";
    case Fn::log1p: return "log1p(a)";
    case Fn::sin: return "sin(a)";
    case Fn::cos: return "cos(a)";
    case Fn::tanh: return "tanh(a)";
    case Fn::erf: return "erf(a)";
    case Fn::sigmoid: return "(a < T(0) ? exp(-fabs(a)) : T(1)) / (T(1) + exp(-fabs(a)))";
    case Fn::cbrt: return "cbrt(a)";
    case Fn::log2: return "log2(a)";
    case Fn::log10: return "log10(a)";
    case Fn::erfc: return "erfc(a)";
    case Fn::lgamma: return "lgamma(a)";
    case Fn::logical_not: return "!a";
    case Fn::add: return "plus(a, b)";
    case Fn::sub: return "minus(a, b)";
    case Fn::mul: return "times(a, b)";
    case Fn::div: return "a / b";
    case Fn::atan2: return "atan2(a, b)";
    case Fn::hypot: return "hypot(a, b)";
    case Fn::fmod: return "fmod(a, b)";
    case Fn::floor_divide: return "floor_quotient(a, b)";
    case Fn::remainder: return "b == 0 ? T(0) : minus(a, times(T(floor_quotient(a, b)), b))";
    case Fn::pow: return real ? "pow(a, b)" : "integer_power(a, b)";
    case Fn::maximum: return "larger(a, b)";
    case Fn::minimum: return "smaller(a, b)";
    case Fn::less: return "a < b";
    case Fn::less_equal: return "a <= b";
    case Fn::equal: return "a == b";
    case Fn::not_equal: return "a != b";
    case Fn::where: break;
  }
  return "a ? b : c";
}

// Drops axes of one element, and merges neighbouring axes that every load walks as one. Each axis
// less saves the kernel a division for every element.
Program with_fewest_axes(Program program) {
  std::vector<Shape*> strides;
  for (auto& value : program.values) {
    if (auto* load = std::get_if<Program::Load>(&value.source)) strides.push_back(&load->strides);
  }
  Shape& shape = program.shape;
  const auto erase = [&](std::ptrdiff_t axis) {
    shape.erase(shape.begin() + axis);
    for (Shape* each : strides) each->erase(each->begin() + axis);
  };
  for (auto axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    const auto continues = [&](const Shape* each) {
      return (*each)[axis] == (*each)[axis + 1] * shape[axis + 1];
    };
    if (shape[axis] == 1) {
      erase(axis);
    } else if (axis + 1 < std::ssize(shape) && std::ranges::all_of(strides, continues)) {
      shape[axis + 1] *= shape[axis];
      erase(axis);
    }
  }
  return program;
}

class Generator {
 public:
  explicit Generator(const Program& program) : program_(with_fewest_axes(program)) {}

  KernelCalls generate(std::int64_t count) {
    // A GPU divides 32-bit numbers several times faster.
    const bool small = count <= std::numeric_limits<std::int32_t>::max();
    kernel_.declare(small ? "typedef u32 Index;" : "typedef u64 Index;");

    std::string steps;
    for (std::size_t v = 0; v < program_.values.size(); ++v) {
      const auto& [dtype, source] = program_.values[v];
      const auto emit = [&, dtype = dtype](const auto& from) { return step(v, dtype, from); };
      steps += std::visit(emit, source);
    }
    // All stores follow all loads, and no pointer is __restrict__, because an output may be an
    // input.
    for (int o = 0; o < static_cast<int>(program_.stored_outputs()); ++o) {
      const int v = program_.outputs[o];
      kernel_.pointer(cat(type_name(program_.values[v].dtype), "* out", o), program_.inputs + o);
      steps += cat("    out", o, "[e] = v", v, ";\n");
    }
    const std::string position = needs_position_ ? split_position() : "";
    if (const auto width = program_.sum_width) {
      return summing(kernel_, cat(position, steps), cat('v', program_.outputs.back()),
                     {1, count / *width, *width},
                     program_.inputs + static_cast<int>(program_.stored_outputs()));
    }
    return {kernel_.integer("count", count)
                .finish(cat("\n  EACH(Index, e, count) {\n", position, steps, "  }"),
                        blocks_for(count))};
  }

 private:
  std::string step(std::size_t v, DType dtype, const Program::Load& load) {
    kernel_.pointer(cat("const ", type_name(dtype), "* in", v), load.input,
                    load.offset * static_cast<std::int64_t>(size_of(dtype)));
    std::string index = "e";
    if (load.strides != dense_strides(program_.shape)) {
      index = "0";
      for (std::size_t axis = 0; axis < load.strides.size(); ++axis) {
        if (load.strides[axis] == 0) continue;
        const std::string stride = cat("stride", v, '_', axis);
        kernel_.integer(stride, load.strides[axis]);
        index += cat(" + at", axis, " * ", stride);
        needs_position_ = true;
      }
    }
    return cat("    const ", type_name(dtype), " v", v, " = in", v, '[', index, "];\n");
  }

  std::string step(std::size_t v, DType dtype, const Number& number) {
    kernel_.number(cat('v', v), dtype, number);
    return "";
  }

  std::string step(std::size_t v, DType dtype, const Program::Apply& apply) {
    std::string text =
        cat("    ", type_name(dtype), " v", v, "; { typedef ", type_name(dtype), " T;");
    for (int i = 0; i < info(apply.fn).arity; ++i) {
      text += cat(" const auto ", "abc"[i], " = v", apply.arguments[i], ';');
    }
    const DType from = program_.values[apply.arguments[0]].dtype;
    return cat(text, " v", v, " = T(", expression(apply.fn, from, dtype), "); }\n");
  }

  // Returns source that defines at0, at1 and so on: the position of element `e` along each axis.
  std::string split_position() {
    std::string text = "    Index rest = e;\n";
    for (std::size_t axis = program_.shape.size() - 1; axis > 0; --axis) {
      const std::string extent = cat("extent", axis);
      kernel_.integer(extent, program_.shape[axis]);
      text += cat("    const i64 at", axis, " = rest % Index(", extent, "); rest /= Index(", extent,
                  ");\n");
    }
    return text + "    const i64 at0 = rest;\n";
  }

  Program program_;
  KernelBuilder kernel_{"elementwise"};
  bool needs_position_ = false;
};

}  // namespace

KernelCalls kernels_for(const work::Elementwise& work) {
  const std::int64_t count = element_count(work.shape);
  if (count > 0) return Generator(work).generate(count);
  if (!work.sum_width) return {};
  return zero_fill(DType::f32, work.inputs + static_cast<int>(work.stored_outputs()),
                   *work.sum_width);
}

}  // namespace tutti::detail::cuda
