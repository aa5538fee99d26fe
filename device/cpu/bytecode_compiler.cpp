#include "device/cpu/bytecode_compiler.hpp"

#include <algorithm>
#include <utility>

namespace tutti::detail::cpu {
namespace {

using Opcode = Instruction::Opcode;

// A function that has instructions of its own: one for when the accumulator holds its first
// argument, and one for when it holds its last.
struct Builtin {
  Fn fn;
  Opcode on_first, on_last;
};
constexpr Builtin builtins[] = {
    {Fn::neg, Opcode::neg, Opcode::neg},
    {Fn::abs, Opcode::abs, Opcode::abs},
    {Fn::flush_subnormal, Opcode::flush_subnormal, Opcode::flush_subnormal},
    {Fn::relu, Opcode::relu, Opcode::relu},
    {Fn::sqrt, Opcode::sqrt, Opcode::sqrt},
    {Fn::add, Opcode::add, Opcode::add},
    {Fn::sub, Opcode::sub, Opcode::reverse_sub},
    {Fn::mul, Opcode::mul, Opcode::mul},
    {Fn::div, Opcode::div, Opcode::reverse_div},
    {Fn::less, Opcode::less, Opcode::greater},
    {Fn::less_equal, Opcode::less_equal, Opcode::greater_equal},
    {Fn::equal, Opcode::equal, Opcode::equal},
    {Fn::not_equal, Opcode::not_equal, Opcode::not_equal}};

// Arithmetic on u8 wraps, and a cast to bool or a logical_not has no f32 form.
bool fits_in_f32(const Program::Value& value) {
  const auto* step = std::get_if<Program::Apply>(&value.source);
  if (value.dtype == DType::u8) return step == nullptr;
  if (value.dtype != DType::boolean) return value.dtype == DType::f32 || value.dtype == DType::bf16;
  return step == nullptr || (step->fn != Fn::cast && step->fn != Fn::logical_not);
}

// Emits the values in the program's order. A value stays in the accumulator until the next step
// overwrites it, and is spilled to a temporary only if a later step reads it.
class BytecodeCompiler {
 public:
  BytecodeCompiler(const Program& program, const Uses& uses, const Kernels& kernels,
                   bool uses_accumulator)
      : program_(program), uses_(uses), kernels_(kernels), uses_accumulator_(uses_accumulator) {
    slot_of_.fill(none);
    for (int s = 0; s < std::ssize(uses.sources); ++s) {
      if (!is_widened(uses.sources[s])) slot_of_[uses.sources[s]] = s;
    }
    code_.slots = uses.sources.size() + program.outputs.size();
  }

  Bytecode run() {
    for (now_ = 0; now_ < std::ssize(program_.values); ++now_) {
      if (!uses_.live[now_]) continue;
      if (const auto* step = std::get_if<Program::Apply>(&program_.values[now_].source)) {
        const std::span<const int> in = program_.values[now_].arguments();
        uses_.scalar[now_] ? compute_scalar(step->fn, in) : compute(step->fn, in);
      }
      write_outputs();
    }
    return std::move(code_);
  }

 private:
  static constexpr int none = -1;

  static Instruction instruction(Opcode opcode, std::array<int, 4> slots, MapKernel map) {
    const auto slot = [&](int i) { return static_cast<std::uint8_t>(slots[i]); };
    return {opcode, slot(0), slot(1), slot(2), slot(3), map};
  }
  void emit(Opcode opcode, std::array<int, 4> slots, MapKernel map = nullptr) {
    code_.body.push_back(instruction(opcode, slots, map));
  }

  DType dtype(int v) const { return program_.values[v].dtype; }
  // The dtype in which the loop holds a value.
  DType held_as(int v) const { return uses_accumulator_ ? DType::f32 : dtype(v); }
  bool is_widened(int v) const { return held_as(v) != dtype(v); }
  int output_slot(int o) const { return static_cast<int>(uses_.sources.size()) + o; }
  bool is_added_to(int o) const {
    return uses_accumulator_ && std::cmp_greater_equal(o, program_.full_outputs());
  }

  // Never reuses an argument of the current step: a widening cast would overwrite its own input.
  int new_temporary(int v) {
    auto free = std::ranges::find_if(temporaries_, [&](auto t) { return t.last_reader < now_; });
    if (free == temporaries_.end())
      free = temporaries_.insert(free, {static_cast<int>(code_.slots++), 0});
    free->last_reader = std::max(uses_.last_reader[v], now_);
    return slot_of_[v] = free->slot;
  }

  // The slot for the result of a call: an output if possible, which saves a copy.
  int result_slot() {
    for (int o = 0; o < std::ssize(program_.outputs); ++o) {
      if (program_.outputs[o] == now_ && !is_widened(now_) && !is_added_to(o))
        return slot_of_[now_] = output_slot(o);
    }
    return new_temporary(now_);
  }

  // Stores the accumulator's value if it is in no slot, and step `from` or a later one reads it.
  void spill(int from) {
    if (held_ != none && slot_of_[held_] == none && uses_.last_reader[held_] >= from)
      emit(Opcode::store, {new_temporary(held_)});
  }

  void load(int v) {
    if (held_ == v) return;
    spill(now_);
    if (slot_of_[v] != none) {
      emit(Opcode::load, {slot_of_[v]});
    } else {
      const auto source = std::ranges::find(uses_.sources, v) - uses_.sources.begin();
      emit(dtype(v) == DType::bf16 ? Opcode::load_bf16 : Opcode::load_bytes,
           {static_cast<int>(source)});
    }
    held_ = v;
  }

  // Loads `v` for an instruction that will replace it with the current value.
  void load_to_overwrite(int v) {
    load(v);
    spill(now_ + 1);
    held_ = now_;
  }

  // Makes sure that `v` is in a slot, and returns the slot.
  int in_memory(int v) {
    if (slot_of_[v] != none) return slot_of_[v];
    load(v);
    spill(now_);
    return slot_of_[v];
  }

  // A map ignores the arguments beyond its arity, so the last is repeated for them.
  static int argument(std::span<const int> in, std::size_t i) {
    return in[std::min(i, in.size() - 1)];
  }

  void compute_scalar(Fn fn, std::span<const int> in) {
    code_.prologue.push_back(instruction(Opcode::call, {now_, in[0], argument(in, 1), in.back()},
                                         kernels_.map(fn, dtype(in.back()), dtype(now_))));
  }

  void compute(Fn fn, std::span<const int> in) {
    const auto* builtin = std::ranges::find(builtins, fn, &Builtin::fn);
    if (uses_accumulator_ && builtin != std::end(builtins)) {
      const bool on_last = held_ == in.back();
      const int other = in.size() == 1 ? 0 : in_memory(on_last ? in.front() : in.back());
      load_to_overwrite(on_last ? in.back() : in.front());
      emit(on_last ? builtin->on_last : builtin->on_first, {other});
    } else if (uses_accumulator_ && fn == Fn::where) {
      const std::array<int, 4> choices{in_memory(in[1]), in_memory(in[2])};
      load_to_overwrite(in[0]);
      emit(Opcode::where, choices);
    } else if (uses_accumulator_ && fn == Fn::cast) {
      load_to_overwrite(in[0]);  // Loading has widened it.
      if (dtype(now_) == DType::bf16) emit(Opcode::round_to_bf16, {});
    } else {
      std::array slots{none, in_memory(in[0]), in_memory(argument(in, 1)), in_memory(in.back())};
      spill(now_ + 1);
      slots[0] = result_slot();
      emit(Opcode::call, slots, kernels_.map(fn, held_as(in.back()), held_as(now_)));
      held_ = none;
    }
  }

  void write_outputs() {
    for (int o = 0; o < std::ssize(program_.outputs); ++o) {
      const int slot = output_slot(o);
      if (program_.outputs[o] != now_ || slot_of_[now_] == slot) continue;
      if (!uses_accumulator_) {
        const MapKernel copy = kernels_.map(Fn::cast, dtype(now_), dtype(now_));
        emit(Opcode::call, {slot, slot_of_[now_]}, copy);
        continue;
      }
      load(now_);
      const Opcode store = dtype(now_) == DType::bf16 ? Opcode::store_bf16
                           : is_widened(now_)         ? Opcode::store_bytes
                                                      : Opcode::store;
      emit(is_added_to(o) ? Opcode::add_to : store, {slot});
      if (!is_added_to(o) && !is_widened(now_) && slot_of_[now_] == none) slot_of_[now_] = slot;
    }
  }

  struct Temporary {
    int slot, last_reader;
  };

  const Program& program_;
  const Uses& uses_;
  const Kernels& kernels_;
  bool uses_accumulator_;
  Bytecode code_;
  std::array<int, Program::most_values> slot_of_{};  // Where each value lies in its `held_as` form.
  std::vector<Temporary> temporaries_;
  int now_ = 0;      // The value being computed.
  int held_ = none;  // The value in the accumulator.
};

}  // namespace

Uses::Uses(const Program& program) {
  const int count = static_cast<int>(program.values.size());
  for (int v = 0; v < count; ++v) {
    const auto* load = std::get_if<Program::Load>(&program.values[v].source);
    scalar[v] = load != nullptr
                    ? std::ranges::all_of(load->strides, [](auto stride) { return stride == 0; })
                    : std::ranges::all_of(program.values[v].arguments(),
                                          [&](int argument) { return scalar.test(argument); });
  }
  std::bitset<Program::most_values> in_loop;
  for (const int v : program.outputs) live[v] = in_loop[v] = true;
  for (int v = count; v-- > 0;) {
    if (!live[v]) continue;
    const std::span<const int> arguments = program.values[v].arguments();
    for (const int argument : arguments) {
      live[argument] = true;
      if (!scalar[v]) in_loop[argument] = true;
      last_reader[argument] = std::max(last_reader[argument], v);
    }
    if (in_loop[v] && (scalar[v] || arguments.empty())) sources.insert(sources.begin(), v);
    fits_accumulator &= fits_in_f32(program.values[v]);
  }
}

Bytecode compile_bytecode(const Program& program, const Uses& uses, const Kernels& kernels,
                          bool uses_accumulator) {
  return BytecodeCompiler(program, uses, kernels, uses_accumulator).run();
}

}  // namespace tutti::detail::cpu
