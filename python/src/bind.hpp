// Turns a C++ function into one that nanobind can bind, with convert.hpp applied to its parameters
// and its result:
//   module.def("take", adapt([](Arg table, Arg indices, Axis axis) { return take(...); }), ...);
#pragma once

#include <unistd.h>

#include <tuple>

#include "python/src/convert.hpp"

namespace tutti::python {

using namespace nb::literals;

// These carry an object past nanobind, which sees only their names.
template <class T>
struct Parameter {
  nb::handle given;
};
template <class T>
struct Result {
  nb::object made;
};

// nanobind itself adds "| None" to a parameter that may be None.
template <class T>
constexpr auto parameter_name = Convert<T>::in;
template <class T>
constexpr auto parameter_name<std::optional<T>> = Convert<T>::in;

template <class A>
concept PassedOn = std::is_pointer_v<A> || Convert<std::decay_t<A>>::is_passed_on;
template <class A>
using ParameterFor = std::conditional_t<PassedOn<A>, A, Parameter<std::decay_t<A>>>;

template <class A>
decltype(auto) argument(ParameterFor<A>& parameter) {
  if constexpr (PassedOn<A>) {
    return parameter;
  } else {
    return from_python<std::decay_t<A>>(parameter.given);
  }
}

// Whatever uses a team must release the GIL: another thread may hold the team, and be waiting for
// the GIL to run a kernel. The conversions happen before and after, with the GIL held.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {  // Python ends a daemon thread at its exit by unwinding it, which would abort.
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};
enum class Gil { held, released };

template <Gil gil, class R, class... A>
auto adapt_pointer(R (*function)(A...)) {
  return [function](ParameterFor<A>... parameters) {
    std::tuple<decltype(argument<A>(parameters))...> arguments{argument<A>(parameters)...};
    const auto run = [&] {
      std::optional<WithoutGil> released;
      if (gil == Gil::released) released.emplace();
      return std::apply(function, arguments);
    };
    if constexpr (std::is_void_v<R>) {
      run();
    } else {
      return Result<std::decay_t<R>>{Convert<std::decay_t<R>>::to(run())};
    }
  };
}

// Takes a function, or a lambda that captures nothing.
template <Gil gil = Gil::held>
auto adapt(auto function) {
  return adapt_pointer<gil>(+function);
}
auto without_gil(auto function) { return adapt<Gil::released>(function); }

// It is cancelled when Python begins to exit, and ends the calls that daemon threads are in.
const CancelToken& exit_token();

// Each of these adds one part of the API to the module.
void bind_exprs(nb::module_& module);
void bind_ops(nb::module_& module);
void bind_image_ops(nb::module_& module);
void bind_functions(nb::module_& module);
void bind_team(nb::module_& module);
void bind_user_code(nb::module_& module);
void bind_files(nb::module_& module);
void bind_debugging(nb::module_& module);
void bind_modules(nb::module_& nn);
void bind_layers(nb::module_& nn);
void bind_optimizers(nb::module_& nn);
void bind_training(nb::module_& nn);

}  // namespace tutti::python

namespace nanobind::detail {

template <class T>
struct type_caster<tutti::python::Parameter<T>> {
  NB_TYPE_CASTER(tutti::python::Parameter<T>, tutti::python::parameter_name<T>)
  bool from_python(handle given, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    value.given = given;
    return true;
  }
};

template <class T>
struct type_caster<tutti::python::Result<T>> {
  NB_TYPE_CASTER(tutti::python::Result<T>, tutti::python::Convert<T>::out)
  static handle from_cpp(Value result, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return result.made.release();
  }
};

}  // namespace nanobind::detail
