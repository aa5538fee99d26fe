// The reference device's LSTM cell.
#include <cmath>

#include "device/reference/interpret.hpp"

namespace tutti::detail::reference {
namespace {

// One element of the state, and its four gates.
struct Unit {
  double state(int buffer) const { return load(w.dtype, buffers[buffer], index).real; }
  double gate(int buffer, int g) const {
    return load(w.dtype, buffers[buffer], gate_index(g)).real;
  }
  void set_state(int buffer, double value) const {
    store(w.dtype, buffers[buffer], index, Number(value));
  }
  void set_gates(int buffer, const std::array<double, 4>& values) const {
    for (int g = 0; g < 4; ++g) store(w.dtype, buffers[buffer], gate_index(g), Number(values[g]));
  }
  std::int64_t gate_index(int g) const {
    return (index / w.width * 4 + g) * w.width + index % w.width;
  }

  void forward() const {
    const auto z = [&](int g) { return gate(0, g) + (w.first ? 0 : gate(1, g)); };
    const auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
    const double i = sigmoid(z(0)), f = sigmoid(z(1)), g = std::tanh(z(2)), o = sigmoid(z(3));
    const double c = i * g + (w.first ? 0 : f * state(2));
    set_gates(3, {i, f, g, o});
    set_state(4, c);
    set_state(5, o * std::tanh(c));
  }

  void gradient() const {
    const double i = gate(3, 0), f = gate(3, 1), g = gate(3, 2), o = gate(3, 3);
    const double dh = state(0) + (w.last ? 0 : state(1));
    if (dh == 0 && (w.last || state(2) == 0)) {
      set_gates(6, {});
      return set_state(7, 0);
    }
    const double dc = dh * o / std::pow(std::cosh(state(4)), 2) + (w.last ? 0 : state(2));
    set_gates(6, {dc * g * i * (1 - i), w.first ? 0 : dc * state(5) * f * (1 - f),
                  dc * i * (1 - g * g), dh * std::tanh(state(4)) * o * (1 - o)});
    set_state(7, dc * f);
  }

  const work::LstmCell& w;
  std::span<void* const> buffers;
  std::int64_t index;
};

}  // namespace

void interpret(const work::LstmCell& cell, std::span<void* const> buffers) {
  for (Unit unit{cell, buffers, 0}; unit.index < cell.batch * cell.width; ++unit.index)
    cell.pass == work::LstmCell::Pass::forward ? unit.forward() : unit.gradient();
}

}  // namespace tutti::detail::reference
