#include "device/cuda/kernels/program_source.hpp"

#include <algorithm>

#include "core/fast_paths.hpp"
#include "core/message.hpp"

namespace tutti::detail::cuda {
namespace {

using std::int64_t;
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
    // The divisor is from 1 to 2, for which the quick division is within 2 ulps.
    case Fn::sigmoid:
      return f32_or_f64(from, "__fdividef(a < 0 ? exp(-fabs(a)) : 1.f, 1 + exp(-fabs(a)))",
                        "(a < 0 ? exp(-fabs(a)) : 1.0) / (1 + exp(-fabs(a)))");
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

// The N numbers from `position` on. With WHOLE, both are multiples of the four that a counter
// gives.
constexpr const char* draw_pack = R"(
template <int N, bool WHOLE> __device__ Pack<f32, N> draw_pack(u64 key, u64 position, u32 ordinal) {
  Pack<f32, N> numbers;
  Pack<u32, 4> bits;
  UNROLLED for (int k = 0; k < N; ++k) {
    const int lane = WHOLE ? k % 4 : (position + k) % 4;
    if (k == 0 || lane == 0) bits = philox(key, (position + k) / 4, ordinal);
    const u32 word = lane < 2 ? (lane == 0 ? bits.at[0] : bits.at[1]) : lane == 2 ? bits.at[2] : bits.at[3];
    numbers.at[k] = f32(word >> 8) * 0x1p-24f;
  }
  return numbers;
})";

// As many elements as make 128 bits of f32, or of the halves if there are any.
int pack_of(const Program& program) {
  if (!is_enabled(FastPath::wide_loads)) return 1;
  int pack = std::ranges::any_of(program.values, is_half, &Program::Value::dtype) ? 8 : 4;
  while (program.shape.back() % pack != 0) pack /= 2;
  return pack;
}

// The farthest that an element, or a load of one, is from the first.
int64_t reach_of(const Program& program) {
  int64_t reach = element_count(program.shape);
  work::for_each_load(program, [&](const auto& load, DType) {
    int64_t span = 0;
    for (std::size_t axis = 0; axis < program.shape.size(); ++axis)
      span += program.shape[axis] * std::abs(load.strides[axis]);
    reach = std::max(reach, span);
  });
  return reach;
}

}  // namespace

ProgramSource::ProgramSource(Program program, KernelBuilder& kernel, bool reads_scratch,
                             int first_output)
    : program_(std::move(program)),
      pack_(pack_of(program_)),
      per_row_(work::find_per_row(program_)),
      defined_(program_.values.size()),
      held_(program_.values.size()) {
  const DType index = index_type(reach_of(program_));
  kernel.type("Index", index).declare(cat("#define V ", pack_));
  for (std::size_t axis = 0; axis < program_.shape.size(); ++axis)
    kernel.number(cat("extent", axis), index, Number(program_.shape[axis]));
  for (int v = 0, draws = 0; v < std::ssize(program_.values); ++v) {
    const auto& [dtype, source] = program_.values[v];
    if (const auto* draw = std::get_if<Program::Draw>(&source)) {
      if (draws++ == 0)
        kernel.declare(draw_pack).pointer("const MicroBatch* __restrict__ micro_batch",
                                          micro_batch_address);
      kernel.integer(cat("ordinal", v), draw->ordinal).integer(cat("per_row", v), draw->per_row);
    }
    if (const auto* number = std::get_if<Number>(&source)) {
      kernel.number(cat('v', v), dtype, *number);
      defined_[v] = true;
    }
    const auto* load = std::get_if<Program::Load>(&source);
    if (load == nullptr) continue;
    bool may_be_written = program_.form != Program::Form::rows;  // As the first output.
    const Shape dense = dense_strides(program_.shape);
    for (std::size_t axis = 0; axis < dense.size(); ++axis) {
      may_be_written &= program_.shape[axis] == 1 || load->strides[axis] == dense[axis];
      if (load->strides[axis] != 0)
        kernel.number(cat("stride", v, '_', axis), index, Number(load->strides[axis]));
    }
    kernel.pointer(
        cat("const ", type_name(dtype), may_be_written ? "* in" : "* __restrict__ in", v),
        reads_scratch ? scratch_address : load->input,
        load->offset * static_cast<int64_t>(size_of(dtype)));
    if (loads_packs(*load)) alignment_ += cat(" && is_aligned<V>(in", v, ')');
  }
  for (int o = 0; o < std::ssize(program_.outputs); ++o) {
    const bool is_full = std::cmp_less(o, program_.full_outputs());
    if (std::cmp_less(o, program_.first_sum()))
      kernel.pointer(cat(type_name(program_.values[program_.outputs[o]].dtype), "* out", o),
                     first_output + o);
    if (is_full) alignment_ += cat(" && is_aligned<V>(out", o, ')');
  }
}

std::string ProgramSource::opening() const {
  return cat("\n  const bool aligned = ", alignment_, ";\n");
}

std::string ProgramSource::positions(std::string_view index, int first, int end) {
  if (first == end) return "";
  std::string text = cat("    Index at", first, " = ", index, ";\n");
  for (int axis = end - 1; axis > first; --axis) {
    text += cat("    const Index at", axis, " = at", first, " % extent", axis, "; at", first,
                " /= extent", axis, ";\n");
  }
  return text;
}

bool ProgramSource::loads_packs(const Program::Load& load) const {
  const auto keeps_alignment = [&](int64_t step) { return step % pack_ == 0; };
  return load.strides.back() == 1 && keeps_alignment(load.offset) &&
         std::all_of(load.strides.begin(), load.strides.end() - 1, keeps_alignment);
}

std::vector<bool> ProgramSource::needed_for(std::span<const int> targets) const {
  return work::find_needed(program_, targets, [&](int v) { return defined_[v] || held_[v]; });
}

std::string ProgramSource::offset_of(int value) const {
  const Shape& strides = std::get<Program::Load>(program_.values[value].source).strides;
  if (!per_row_[value] && strides == dense_strides(program_.shape)) return "e";
  std::string text = "0";
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (strides[axis] != 0) text += cat(" + at", axis, " * stride", value, '_', axis);
  }
  return text;
}

std::string ProgramSource::pack_of_value(int v) const {
  const auto& source = program_.values[v].source;
  if (const auto* draw = std::get_if<Program::Draw>(&source)) {
    return cat("draw_pack<V, ", int{pack_ % 4 == 0 && draw->per_row % 4 == 0},
               ">(micro_batch->random_key, micro_batch->first_in_team * per_row", v,
               " + e, u32(ordinal", v, "))");
  }
  const auto* load = std::get_if<Program::Load>(&source);
  if (load == nullptr || !loads_packs(*load)) return "";
  return cat("load_pack<V>(in", v, " + (", offset_of(v), "), aligned)");
}

std::string ProgramSource::statement(int v) const {
  const auto& [dtype, source] = program_.values[v];
  std::string text = cat("      ", type_name(dtype), " v", v);
  if (held_[v]) return cat(text, " = held", v, "[step].at[k];\n");
  if (!pack_of_value(v).empty()) return cat(text, " = p", v, ".at[k];\n");
  if (const auto* load = std::get_if<Program::Load>(&source)) {
    const std::string step =
        per_row_[v] ? "" : cat(" + k * stride", v, '_', load->strides.size() - 1);
    return cat(text, " = in", v, '[', offset_of(v), step, "];\n");
  }
  const auto& [fn, arguments] = std::get<Program::Apply>(source);
  text += cat("; { typedef ", type_name(dtype), " T;");
  for (int i = 0; i < info(fn).arity; ++i)
    text += cat(" const auto ", "abc"[i], " = v", arguments[i], ';');
  return cat(text, " v", v, " = T(", expression(fn, program_.values[arguments[0]].dtype, dtype),
             "); }\n");
}

std::string ProgramSource::per_row_values(std::span<const int> targets) {
  const std::vector<bool> needed = needed_for(targets);
  std::string text;
  for (int v = 0; v < std::ssize(needed); ++v) {
    if (!needed[v] || !per_row_[v] || defined_[v]) continue;
    text += statement(v);
    defined_[v] = true;
  }
  return text;
}

std::string ProgramSource::start_holding() {
  holds_ = true;
  std::string text;
  for (int v = 0; v < std::ssize(per_row_); ++v) {
    if (!per_row_[v])
      text += cat("    Pack<", type_name(program_.values[v].dtype), ", V> held", v, "[STEPS];\n");
  }
  return text;
}

std::string ProgramSource::load_ahead() {
  std::string text;
  for (int v = 0; v < std::ssize(per_row_); ++v) {
    const auto* load = std::get_if<Program::Load>(&program_.values[v].source);
    held_[v] = load != nullptr && loads_packs(*load) && offset_of(v) == "e";
    if (held_[v]) text += cat("    held", v, "[step] = ", pack_of_value(v), ";\n");
  }
  return text;
}

std::string ProgramSource::for_pack(std::span<const int> targets, std::string_view action) {
  const std::vector<bool> needed = needed_for(targets);
  std::string loads;
  std::string steps;
  for (int v = 0; v < std::ssize(needed); ++v) {
    if (!needed[v] || defined_[v]) continue;
    if (const std::string pack = pack_of_value(v); !pack.empty() && !held_[v])
      loads += cat("    const auto p", v, " = ", pack, ";\n");
    steps += statement(v);
    if (holds_ && !held_[v]) steps += cat("      held", v, "[step].at[k] = v", v, ";\n");
    held_[v] = holds_;
  }
  return cat(loads, "    UNROLLED for (int k = 0; k < V; ++k) {\n", steps, action, "    }\n");
}

// All stores follow all loads, because an output may be an input.
std::string ProgramSource::for_pack_of_outputs(std::string_view action) {
  std::string packs;
  std::string fills;
  std::string stores;
  for (std::size_t o = 0; o < program_.full_outputs(); ++o) {
    const int v = program_.outputs[o];
    packs += cat("    Pack<", type_name(program_.values[v].dtype), ", V> result", o, ";\n");
    fills += cat("      result", o, ".at[k] = v", v, ";\n");
    stores += cat("    store_pack(out", o, " + e, result", o, ", aligned);\n");
  }
  return cat(packs, for_pack(program_.outputs, cat(fills, action)), stores);
}

}  // namespace tutti::detail::cuda
