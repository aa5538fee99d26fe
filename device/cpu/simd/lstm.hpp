// Part of kernels.cpp: work::LstmCell. The formulas are written once, over ScalarOps or VectorOps.
//   i, f, o = sigmoid(z)    g = tanh(z)    c = i g + f c_before    h = o tanh(c)
// The gradient is the chain rule, with sigmoid' = s (1 - s) and tanh' = 1 - t^2 from the saved
// gates.

// Takes one element at a time. It serves f64, and rows that are shorter than a vector.
template <class T>
struct ScalarOps {
  using Element = T;
  static constexpr int64_t count = 1;
  static T constant(T value) { return value; }
  static T load(const T* from, int64_t /*prefetch*/) { return *from; }
  static void store(T value, T* to, int64_t /*prefetch*/) { *to = value; }
  static T sigmoid(T x) { return on_element<Fn::sigmoid>(x); }
  static T tanh(T x) { return std::tanh(x); }
  static T zero_if_both_are(T a, T b, T value) { return a == 0 && b == 0 ? 0 : value; }
};

// Takes a vector at a time. The saved gates and states of a sequence outgrow L2, so each access
// also prefetches the same columns of a later row.
struct VectorOps {
  using Element = float;
  static constexpr int64_t count = lanes<float>;
  static HWY_INLINE Floats constant(float value) { return splat(value); }
  static HWY_INLINE Floats load(const float* from, int64_t prefetch) {
    __builtin_prefetch(from + prefetch);
    return hn::LoadU(f32, from);
  }
  static HWY_INLINE void store(Floats value, float* to, int64_t prefetch) {
    __builtin_prefetch(to + prefetch);
    hn::StoreU(value, f32, to);
  }
  static HWY_INLINE Floats sigmoid(Floats x) { return vector_sigmoid(x); }
  static HWY_INLINE Floats tanh(Floats x) { return vector_tanh(x); }
  static HWY_INLINE Floats zero_if_both_are(Floats a, Floats b, Floats value) {
    return hn::IfThenZeroElse(hn::Or(a, b) == hn::Zero(f32), value);
  }
};

// Reads and writes the same columns of one row in each of the cell's buffers.
template <class Ops>
struct CellView {
  using T = typename Ops::Element;

  HWY_INLINE auto state(int buffer) const { return Ops::load(in_states(buffer), prefetch); }
  HWY_INLINE auto gate(int buffer, int g) const {
    return Ops::load(in_gates(buffer, g), 4 * prefetch);
  }
  HWY_INLINE void set_state(int buffer, auto value) const {
    Ops::store(value, in_states(buffer), prefetch);
  }
  HWY_INLINE void set_gate(int buffer, int g, auto value) const {
    Ops::store(value, in_gates(buffer, g), 4 * prefetch);
  }
  HWY_INLINE T* in_states(int buffer) const { return buffers[buffer] + row * width + column; }
  HWY_INLINE T* in_gates(int buffer, int g) const {
    return buffers[buffer] + (4 * row + g) * width + column;
  }

  std::array<T*, 8> buffers;
  int64_t width, prefetch, row, column;
};

template <class Ops>
HWY_INLINE void cell_forward(const work::LstmCell& w, const CellView<Ops>& at) {
  enum Buffer : int { given, recurrent, c_before, gates, c_now, h };
  const auto z = [&](int g) HWY_ATTR {
    return w.first ? at.gate(given, g) : at.gate(given, g) + at.gate(recurrent, g);
  };
  const auto z_i = z(0), z_f = z(1), z_g = z(2), z_o = z(3);
  const auto i = Ops::sigmoid(z_i), f = Ops::sigmoid(z_f), g = Ops::tanh(z_g);
  const auto c = w.first ? i * g : i * g + f * at.state(c_before);
  const auto o = Ops::sigmoid(z_o);
  at.set_gate(gates, 0, i);
  at.set_gate(gates, 1, f);
  at.set_gate(gates, 2, g);
  at.set_gate(gates, 3, o);
  at.set_state(c_now, c);
  at.set_state(h, o * Ops::tanh(c));
}

template <class Ops>
HWY_INLINE void cell_gradient(const work::LstmCell& w, const CellView<Ops>& at) {
  enum Buffer : int { dh_given, dh_later, dc_later, gates, c_now, c_before, dz, dc_before };
  const auto one = Ops::constant(1);
  const auto i = at.gate(gates, 0), f = at.gate(gates, 1), g = at.gate(gates, 2);
  const auto o = at.gate(gates, 3), squashed = Ops::tanh(at.state(c_now));
  const auto dh = w.last ? at.state(dh_given) : at.state(dh_given) + at.state(dh_later);
  const auto through_h = dh * o * (one - squashed * squashed);
  const auto later = w.last ? Ops::constant(0) : at.state(dc_later);
  const auto dc = through_h + later;
  const auto dz_f = w.first ? Ops::constant(0) : dc * at.state(c_before) * (f * (one - f));
  at.set_gate(dz, 0, Ops::zero_if_both_are(dh, later, dc * g * (i * (one - i))));
  at.set_gate(dz, 1, Ops::zero_if_both_are(dh, later, dz_f));
  at.set_gate(dz, 2, Ops::zero_if_both_are(dh, later, dc * i * (one - g * g)));
  at.set_gate(dz, 3, Ops::zero_if_both_are(dh, later, dh * squashed * (o * (one - o))));
  at.set_state(dc_before, Ops::zero_if_both_are(dh, later, dc * f));
}

template <class Ops, auto body>
void over_cells(const work::LstmCell w, std::span<void* const> io) {
  CellView<Ops> at{{}, w.width, divide_up(256, w.width) * w.width, 0, 0};
  for (std::size_t i = 0; i < at.buffers.size(); ++i)
    at.buffers[i] = static_cast<typename Ops::Element*>(io[std::min(i, io.size() - 1)]);
  for (; at.row < w.batch; ++at.row) {
    for (int64_t next = 0; next < w.width; next += Ops::count) {
      at.column = std::min(next, w.width - Ops::count);  // The last may overlap the one before.
      body(w, at);
    }
  }
}

template <class Ops>
void lstm_cell_by(const work::LstmCell& w, std::span<void* const> io) {
  if (w.pass == work::LstmCell::Pass::forward) return over_cells<Ops, cell_forward<Ops>>(w, io);
  over_cells<Ops, cell_gradient<Ops>>(w, io);
}

void lstm_cell(const work::LstmCell& w, std::span<void* const> io) {
  const auto in_f32 =
      w.width < lanes<float> ? lstm_cell_by<ScalarOps<float>> : lstm_cell_by<VectorOps>;
  f32_or_f64(w.dtype, in_f32, lstm_cell_by<ScalarOps<double>>)(w, io);
}
