// What the launches that call oneDNN, version 2 or 3, share.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>

#include <string_view>

#include "core/message.hpp"
#include "tutti/array.hpp"

namespace tutti::detail::cpu::onednn {

using dnnl::memory;

[[noreturn]] inline void report(const char* op, const dnnl::error& error) {
  fail(op, ": oneDNN ", error.what(), " (status ", static_cast<int>(error.status), ")");
}

inline memory::data_type data_type(DType dtype) {
  return dtype == DType::bf16 ? memory::data_type::bf16 : memory::data_type::f32;
}

inline bool is_usable(DType dtype) {
  // Each worker must keep to one thread, which we cannot ask of a oneDNN that is built on TBB.
  const unsigned threading = dnnl_version()->cpu_runtime;
  if (threading != DNNL_RUNTIME_OMP && threading != DNNL_RUNTIME_SEQ) return false;
  // Without the instructions it would emulate bf16, more slowly than we compute in f32.
  constexpr auto with_bf16 = dnnl_cpu_isa_avx512_core_bf16;
  return dtype != DType::bf16 || (dnnl_get_effective_cpu_isa() & with_bf16) == with_bf16;
}

// Whether oneDNN chose its plain loops, which are only its own last resort.
inline bool is_reference(const dnnl::primitive_desc& description) {
  return std::string_view(description.impl_info_str()).starts_with("ref");
}

// Returns a function that makes a primitive descriptor with either version of oneDNN.
// Version 2 takes the shapes in a struct of their own, and the attributes before the engine.
template <class Primitive, class... Hint>
auto describer(const dnnl::engine& engine, const dnnl::post_ops& after, const Hint&... hint) {
  return [=](const auto&... shapes) {
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    attributes.set_post_ops(after);
#if DNNL_VERSION_MAJOR < 3
    return typename Primitive::primitive_desc(typename Primitive::desc(shapes...), attributes,
                                              engine, hint...);
#else
    return typename Primitive::primitive_desc(engine, shapes..., hint..., attributes);
#endif
  };
}

}  // namespace tutti::detail::cpu::onednn
