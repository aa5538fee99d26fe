// Part of kernels.cpp: the cell of an LSTM, as ir/work.hpp defines it.

// One element at a time: for f64, and for rows shorter than a vector.
template <class T>
struct Singly {
  using Element = T;
  static constexpr int64_t count = 1;
  static T constant(T value) { return value; }
  static T load(const T* from, int64_t /*ahead*/) { return *from; }
  static void store(T value, T* to, int64_t /*ahead*/) { *to = value; }
  static T sigmoid(T x) { return on_element<Fn::sigmoid>(x); }
  static T tanh(T x) { return std::tanh(x); }
  static T zero_if_both_are(T a, T b, T value) { return a == 0 && b == 0 ? 0 : value; }
};

// What the steps keep outgrows L2, so each access fetches its place in a later row.
struct ByVectors {
  using Element = float;
  static constexpr int64_t count = lanes<float>;
  static HWY_INLINE Floats constant(float value) { return splat(value); }
  static HWY_INLINE Floats load(const float* from, int64_t ahead) {
    __builtin_prefetch(from + ahead);
    return hn::LoadU(f32, from);
  }
  static HWY_INLINE void store(Floats value, float* to, int64_t ahead) {
    __builtin_prefetch(to + ahead);
    hn::StoreU(value, f32, to);
  }
  static HWY_INLINE Floats sigmoid(Floats x) { return vector_sigmoid(x); }
  static HWY_INLINE Floats tanh(Floats x) { return vector_tanh(x); }
  static HWY_INLINE Floats zero_if_both_are(Floats a, Floats b, Floats value) {
    return hn::IfThenZeroElse(hn::Or(a, b) == hn::Zero(f32), value);
  }
};

// The same columns of one row in each buffer.
template <class Lanes>
struct CellPlace {
  using T = typename Lanes::Element;

  HWY_INLINE auto state(int buffer) const { return Lanes::load(in_states(buffer), ahead); }
  HWY_INLINE auto gate(int buffer, int g) const {
    return Lanes::load(in_gates(buffer, g), 4 * ahead);
  }
  HWY_INLINE void set_state(int buffer, auto value) const {
    Lanes::store(value, in_states(buffer), ahead);
  }
  HWY_INLINE void set_gate(int buffer, int g, auto value) const {
    Lanes::store(value, in_gates(buffer, g), 4 * ahead);
  }
  HWY_INLINE T* in_states(int buffer) const { return buffers[buffer] + row * width + column; }
  HWY_INLINE T* in_gates(int buffer, int g) const {
    return buffers[buffer] + (4 * row + g) * width + column;
  }

  std::array<T*, 8> buffers;
  int64_t width, ahead, row, column;
};

template <class Lanes>
HWY_INLINE void cell_forward(const work::LstmCell& w, const CellPlace<Lanes>& at) {
  enum Buffer : int { given, recurrent, c_before, gates, c_now, h };
  const auto z = [&](int g) HWY_ATTR {
    return w.first ? at.gate(given, g) : at.gate(given, g) + at.gate(recurrent, g);
  };
  const auto z_i = z(0), z_f = z(1), z_g = z(2), z_o = z(3);
  const auto i = Lanes::sigmoid(z_i), f = Lanes::sigmoid(z_f), g = Lanes::tanh(z_g);
  const auto c = w.first ? i * g : i * g + f * at.state(c_before);
  const auto o = Lanes::sigmoid(z_o);
  at.set_gate(gates, 0, i);
  at.set_gate(gates, 1, f);
  at.set_gate(gates, 2, g);
  at.set_gate(gates, 3, o);
  at.set_state(c_now, c);
  at.set_state(h, o * Lanes::tanh(c));
}

template <class Lanes>
HWY_INLINE void cell_gradient(const work::LstmCell& w, const CellPlace<Lanes>& at) {
  enum Buffer : int { dh_given, dh_later, dc_later, gates, c_now, c_before, dz, dc_before };
  const auto one = Lanes::constant(1);
  const auto i = at.gate(gates, 0), f = at.gate(gates, 1), g = at.gate(gates, 2);
  const auto o = at.gate(gates, 3), squashed = Lanes::tanh(at.state(c_now));
  const auto dh = w.last ? at.state(dh_given) : at.state(dh_given) + at.state(dh_later);
  const auto through_h = dh * o * (one - squashed * squashed);
  const auto later = w.last ? Lanes::constant(0) : at.state(dc_later);
  const auto dc = through_h + later;
  const auto dz_f = w.first ? Lanes::constant(0) : dc * at.state(c_before) * (f * (one - f));
  at.set_gate(dz, 0, Lanes::zero_if_both_are(dh, later, dc * g * (i * (one - i))));
  at.set_gate(dz, 1, Lanes::zero_if_both_are(dh, later, dz_f));
  at.set_gate(dz, 2, Lanes::zero_if_both_are(dh, later, dc * i * (one - g * g)));
  at.set_gate(dz, 3, Lanes::zero_if_both_are(dh, later, dh * squashed * (o * (one - o))));
  at.set_state(dc_before, Lanes::zero_if_both_are(dh, later, dc * f));
}

template <class Lanes, auto body>
void over_cells(const work::LstmCell w, std::span<void* const> io) {
  CellPlace<Lanes> at{{}, w.width, divide_up(256, w.width) * w.width, 0, 0};
  for (std::size_t i = 0; i < at.buffers.size(); ++i)
    at.buffers[i] = static_cast<typename Lanes::Element*>(io[std::min(i, io.size() - 1)]);
  for (; at.row < w.batch; ++at.row) {
    for (int64_t next = 0; next < w.width; next += Lanes::count) {
      at.column = std::min(next, w.width - Lanes::count);  // The last may overlap the one before.
      body(w, at);
    }
  }
}

template <class Lanes>
void lstm_cell_by(const work::LstmCell& w, std::span<void* const> io) {
  if (w.pass == work::LstmCell::Pass::forward) return over_cells<Lanes, cell_forward<Lanes>>(w, io);
  over_cells<Lanes, cell_gradient<Lanes>>(w, io);
}

void lstm_cell(const work::LstmCell& w, std::span<void* const> io) {
  if (w.dtype == DType::f64) return lstm_cell_by<Singly<double>>(w, io);
  w.width < lanes<float> ? lstm_cell_by<Singly<float>>(w, io) : lstm_cell_by<ByVectors>(w, io);
}
