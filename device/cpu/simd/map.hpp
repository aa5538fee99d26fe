// Part of kernels.cpp: a MapKernel for each elementwise function and dtype. Most are plain loops
// that the compiler vectorises. The transcendental functions on f32 come from math.hpp and
// sin_pow.hpp.

template <class T>
HWY_INLINE T negated(T a) {
  return static_cast<T>(-static_cast<Wrapping<T>>(a));
}

template <class T>
HWY_INLINE bool is_negative(T a) {
  if constexpr (std::is_signed_v<T>) return a < 0;
  return false;
}

template <class T>
HWY_INLINE bool is_minus_one(T a) {
  return is_negative(a) && a == static_cast<T>(-1);
}

// Exponentiation by squaring. It wraps on overflow.
template <class T>
T integer_power(T base, T exponent) {
  if (is_negative(exponent) && base != 1 && !is_minus_one(base)) return 0;
  T result = 1;
  for (auto bits = static_cast<Wrapping<T>>(exponent); bits != 0; bits >>= 1) {
    if (bits & 1) result = reduce_pair<ReduceOp::prod>(result, base);
    base = reduce_pair<ReduceOp::prod>(base, base);
  }
  return result;
}

template <class T>
struct Division {
  T quotient, remainder;
};

// Floor division. C++ rounds towards zero, which is one too high if the remainder's sign is not
// b's. A divisor of -1 is taken apart, because dividing the lowest value by it traps.
template <class T>
HWY_INLINE Division<T> divide_down(T a, T b) {
  if (b == 0) return {0, 0};
  if (is_minus_one(b)) return {negated(a), 0};
  const auto quotient = static_cast<T>(a / b);
  const auto rest = static_cast<T>(a % b);
  if (rest == 0 || is_negative(rest) == is_negative(b)) return {quotient, rest};
  return {static_cast<T>(quotient - 1), static_cast<T>(rest + b)};
}

template <Fn fn, class T>
HWY_INLINE T on_element(T a) {
  if constexpr (fn == Fn::neg) return negated(a);
  if constexpr (fn == Fn::abs && std::is_floating_point_v<T>) return std::fabs(a);
  if constexpr (fn == Fn::abs) return is_negative(a) ? negated(a) : a;
  if constexpr (fn == Fn::sign) return a > 0 ? T{1} : is_negative(a) ? static_cast<T>(-1) : a;
  if constexpr (fn == Fn::relu) return is_negative(a) ? T{0} : a;
  if constexpr (fn == Fn::floor) return std::floor(a);
  if constexpr (fn == Fn::flush_subnormal)
    return std::fabs(a) < std::numeric_limits<T>::min() ? T{0} : a;
  if constexpr (fn == Fn::sqrt) return std::sqrt(a);
  if constexpr (fn == Fn::exp) return std::exp(a);
  if constexpr (fn == Fn::log) return std::log(a);
  if constexpr (fn == Fn::log1p) return std::log1p(a);
  if constexpr (fn == Fn::sin) return std::sin(a);
  if constexpr (fn == Fn::cos) return std::cos(a);
  if constexpr (fn == Fn::tanh) return std::tanh(a);
  if constexpr (fn == Fn::erf) return std::erf(a);
  if constexpr (fn == Fn::sigmoid) {
    const T small = std::exp(-std::fabs(a));
    return (a < 0 ? small : 1) / (1 + small);
  }
  if constexpr (fn == Fn::cbrt) return std::cbrt(a);
  if constexpr (fn == Fn::log2) return std::log2(a);
  if constexpr (fn == Fn::log10) return std::log10(a);
  if constexpr (fn == Fn::erfc) return std::erfc(a);
  if constexpr (fn == Fn::lgamma) {
    int sign = 0;  // std::lgamma would write this to a global variable.
    return static_cast<T>(lgamma_r(a, &sign));
  }
  if constexpr (fn == Fn::logical_not) return a == 0;
}

template <Fn fn, class T>
HWY_INLINE auto on_element(T a, T b) {
  using W = Wrapping<T>;
  if constexpr (fn == Fn::add) return reduce_pair<ReduceOp::sum>(a, b);
  if constexpr (fn == Fn::sub) return static_cast<T>(static_cast<W>(a) - static_cast<W>(b));
  if constexpr (fn == Fn::mul) return reduce_pair<ReduceOp::prod>(a, b);
  if constexpr (fn == Fn::div) return a / b;
  if constexpr (fn == Fn::atan2) return std::atan2(a, b);
  if constexpr (fn == Fn::hypot) return std::hypot(a, b);
  if constexpr (fn == Fn::fmod) return std::fmod(a, b);
  if constexpr (fn == Fn::floor_divide) return divide_down(a, b).quotient;
  if constexpr (fn == Fn::remainder) return divide_down(a, b).remainder;
  if constexpr (fn == Fn::pow && std::is_floating_point_v<T>) return std::pow(a, b);
  if constexpr (fn == Fn::pow && std::is_integral_v<T>) return integer_power(a, b);
  if constexpr (fn == Fn::maximum) return reduce_pair<ReduceOp::max>(a, b);
  if constexpr (fn == Fn::minimum) return reduce_pair<ReduceOp::min>(a, b);
  if constexpr (fn == Fn::less) return a < b;
  if constexpr (fn == Fn::less_equal) return a <= b;
  if constexpr (fn == Fn::equal) return a == b;
  if constexpr (fn == Fn::not_equal) return a != b;
}

template <Fn fn, class T, class Out>
void map_elements(void* to, const void* first, const void* second, const void* third,
                  int64_t count) {
  auto* out = static_cast<Stored<Out>*>(to);
  const auto* a = static_cast<const std::conditional_t<fn == Fn::where, std::uint8_t, T>*>(first);
  [[maybe_unused]] const auto* b = static_cast<const T*>(second);
  [[maybe_unused]] const auto* c = static_cast<const T*>(third);
#if HWY_COMPILER_CLANG
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (fn == Fn::cast) {
      out[i] = convert<Out>(a[i]);
    } else if constexpr (fn == Fn::where) {
      const T yes = b[i];
      const T no = c[i];
      out[i] = a[i] != 0 ? yes : no;
    } else if constexpr (info(fn).arity == 1) {
      out[i] = on_element<fn>(a[i]);
    } else {
      out[i] = on_element<fn>(a[i], b[i]);
    }
  }
}

template <Fn fn, class T>
constexpr MapKernel map_for() {
  constexpr bool is_f32 = std::is_same_v<T, float>;
  if constexpr (fn == Fn::cast || !allows(info(fn).accepts, dtype_of<T>())) {
    return nullptr;
  } else if constexpr (is_f32 && fn == Fn::exp) {
    return map_vectors<vector_exp>;
  } else if constexpr (is_f32 && fn == Fn::log) {
    return map_vectors<vector_log>;
  } else if constexpr (is_f32 && fn == Fn::log1p) {
    return map_vectors<vector_log1p>;
  } else if constexpr (is_f32 && (fn == Fn::sin || fn == Fn::cos)) {
    return map_with_fallback<Sine<(fn == Fn::sin ? 0 : 1)>>;
  } else if constexpr (is_f32 && fn == Fn::pow) {
    return map_with_fallback<Power>;
  } else if constexpr (is_f32 && fn == Fn::erf) {
    return map_vectors<vector_erf>;
  } else if constexpr (is_f32 && fn == Fn::tanh) {
    return map_vectors<vector_tanh>;
  } else if constexpr (is_f32 && fn == Fn::sigmoid) {
    return map_vectors<vector_sigmoid>;
  } else {
    return map_elements<fn, Stored<T>, std::conditional_t<info(fn).gives_bool, bool, Stored<T>>>;
  }
}

template <class T, std::size_t... fns>
MapKernel map_among(Fn fn, std::index_sequence<fns...> /*all*/) {
  static constexpr MapKernel maps[] = {map_for<static_cast<Fn>(fns), T>()...};
  return maps[static_cast<std::size_t>(fn)];
}

template <class From, class To>
void cast_bf16(void* to, const void* from, const void* /*b*/, const void* /*c*/, int64_t count) {
  const auto* in = static_cast<const From*>(from);
  auto* out = static_cast<To*>(to);
  int64_t i = 0;
  for (; i + lanes<float> <= count; i += lanes<float>) store_floats(load_floats(in + i), out + i);
  for (; i < count; ++i) {
    if constexpr (std::is_same_v<To, float>) {
      out[i] = from_bf16(in[i]);
    } else {
      out[i] = to_bf16(in[i]);
    }
  }
}

MapKernel find_half_cast(DType from, DType to) {
  if (from == to) return map_elements<Fn::cast, std::uint16_t, std::uint16_t>;
  ensure(from == DType::f32 || to == DType::f32);
  if (from == DType::bf16) return cast_bf16<std::uint16_t, float>;
  if (to == DType::bf16) return cast_bf16<float, std::uint16_t>;
  return from == DType::f16 ? map_elements<Fn::cast, Float16, float>
                            : map_elements<Fn::cast, float, Float16>;
}

MapKernel find_map(Fn fn, DType operands, DType result) {
  if (fn == Fn::cast && (is_half(operands) || is_half(result)))
    return find_half_cast(operands, result);
  ensure(allows(info(fn).accepts, operands));
  return with_type(operands, [&]<class T>(T) -> MapKernel {
    if (fn != Fn::cast) return map_among<T>(fn, std::make_index_sequence<fn_table.size()>());
    return with_type(
        result, []<class To>(To) -> MapKernel { return map_elements<Fn::cast, Stored<T>, To>; });
  });
}
