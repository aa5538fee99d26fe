#include "device/cpu/stream_code.hpp"

#include <algorithm>

#include "device/cpu/program.hpp"

namespace tutti::detail::cpu {
namespace {

using Code = Instruction::Code;

// What to do when the accumulator holds the first operand, and when it holds the last.
struct Native {
  Fn fn;
  Code on_first, on_last;
};
constexpr Native natives[] = {{Fn::neg, Code::neg, Code::neg},
                              {Fn::abs, Code::abs, Code::abs},
                              {Fn::flush_subnormal, Code::flush_subnormal, Code::flush_subnormal},
                              {Fn::relu, Code::relu, Code::relu},
                              {Fn::sqrt, Code::sqrt, Code::sqrt},
                              {Fn::add, Code::add, Code::add},
                              {Fn::sub, Code::sub, Code::sub_from},
                              {Fn::mul, Code::mul, Code::mul},
                              {Fn::div, Code::div, Code::div_into},
                              {Fn::less, Code::less, Code::greater},
                              {Fn::less_equal, Code::less_equal, Code::greater_equal},
                              {Fn::equal, Code::equal, Code::equal},
                              {Fn::not_equal, Code::not_equal, Code::not_equal}};

bool fits_in_f32(const Program::Value& value) {
  const auto* step = std::get_if<Program::Apply>(&value.source);
  if (value.dtype == DType::u8) return step == nullptr;
  if (value.dtype != DType::boolean) return value.dtype == DType::f32;
  return step == nullptr || (step->fn != Fn::cast && step->fn != Fn::logical_not);
}

class Coder {
 public:
  Coder(const Program& program, const Uses& uses, const Kernels& kernels)
      : program_(program), uses_(uses), kernels_(kernels) {
    homes_.fill(none);
  }

  StreamCode run() {
    const int count = static_cast<int>(program_.values.size());
    for (int v = 0; v < count; ++v) {
      if (uses_.live[v] && arguments_of(program_.values[v]).empty()) add_source(v);
    }
    code_.places = code_.sources.size() + program_.outputs.size();
    for (now_ = 0; now_ < count; ++now_) {
      if (!uses_.live[now_]) continue;
      if (const auto* step = std::get_if<Program::Apply>(&program_.values[now_].source))
        compute(step->fn, arguments_of(program_.values[now_]));
      write_outputs();
    }
    return std::move(code_);
  }

 private:
  static constexpr int none = -1;

  void add_source(int v) {
    const auto* load = std::get_if<Program::Load>(&program_.values[v].source);
    const bool bytes = program_.values[v].dtype != DType::f32;
    // Bytes have no home until they are widened. One that is spread along its row already is.
    if (!bytes || load == nullptr || load->strides.back() == 0)
      homes_[v] = static_cast<int>(code_.sources.size());
    code_.sources.push_back(v);
  }

  void emit(Code code, int a = 0, int b = 0, int c = 0, MapKernel map = nullptr) {
    const auto place = [](int p) { return static_cast<std::uint8_t>(p); };
    code_.instructions.push_back({code, place(a), place(b), place(c), map});
  }

  int new_home(int v) {
    auto free = std::ranges::find_if(chunks_, [&](Chunk c) { return c.last_reader < now_; });
    if (free == chunks_.end()) free = chunks_.insert(free, {static_cast<int>(code_.places++), 0});
    free->last_reader = std::max(uses_.last_reader[v], now_);
    return homes_[v] = free->place;
  }

  // Saves what the accumulator holds, if step `from` or a later one reads it.
  void save_for(int from) {
    if (held_ != none && homes_[held_] == none && uses_.last_reader[held_] >= from)
      emit(Code::store, new_home(held_));
  }

  void hold(int v) {
    if (held_ == v) return;
    save_for(now_);
    if (homes_[v] != none) {
      emit(Code::load, homes_[v]);
    } else {
      const auto source = std::ranges::find(code_.sources, v) - code_.sources.begin();
      emit(Code::load_bytes, static_cast<int>(source));
    }
    held_ = v;
  }

  int in_memory(int v) {
    if (homes_[v] != none) return homes_[v];
    hold(v);
    save_for(now_);
    return homes_[v];
  }

  void compute(Fn fn, std::span<const int> in) {
    const auto* native = std::ranges::find(natives, fn, &Native::fn);
    if (native != std::end(natives)) {
      const bool on_last = held_ == in.back();
      const int other = in.size() == 1 ? 0 : in_memory(on_last ? in.front() : in.back());
      apply(on_last ? in.back() : in.front());
      emit(on_last ? native->on_last : native->on_first, other);
    } else if (fn == Fn::where) {
      const int yes = in_memory(in[1]);
      const int no = in_memory(in[2]);
      apply(in[0]);
      emit(Code::where, yes, no);
    } else if (fn == Fn::cast) {
      apply(in[0]);
    } else {
      const int first = in_memory(in.front());
      const int last = in_memory(in.back());
      save_for(now_ + 1);
      emit(Code::call, new_home(now_), first, last, kernels_.map(fn, DType::f32, DType::f32));
      held_ = none;
    }
  }

  // The next instruction turns `v`, in the accumulator, into the current value.
  void apply(int v) {
    hold(v);
    save_for(now_ + 1);
    held_ = now_;
  }

  void write_outputs() {
    const int stored = static_cast<int>(program_.stored_outputs());
    for (int o = 0; o < std::ssize(program_.outputs); ++o) {
      if (program_.outputs[o] != now_) continue;
      const int place = static_cast<int>(code_.sources.size()) + o;
      const bool bytes = program_.values[now_].dtype != DType::f32;
      hold(now_);
      emit(o >= stored ? Code::add_to : bytes ? Code::store_bytes : Code::store, place);
      if (o < stored && !bytes && homes_[now_] == none) homes_[now_] = place;
    }
  }

  struct Chunk {
    int place, last_reader;
  };

  const Program& program_;
  const Uses& uses_;
  const Kernels& kernels_;
  StreamCode code_;
  std::array<int, Program::most_values> homes_{};  // Where each value lies as f32.
  std::vector<Chunk> chunks_;
  int now_ = 0;      // The value being computed.
  int held_ = none;  // The value in the accumulator.
};

}  // namespace

std::optional<StreamCode> stream_code(const Program& program, const Kernels& kernels) {
  const Uses uses = uses_of(program);
  for (std::size_t v = 0; v < program.values.size(); ++v) {
    if (uses.live[v] && !fits_in_f32(program.values[v])) return std::nullopt;
  }
  return Coder(program, uses, kernels).run();
}

}  // namespace tutti::detail::cpu
