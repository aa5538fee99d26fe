// A descriptor of cuDNN's graph API, for the stand-in. Those of tensors, convolutions and
// operations need no GPU, so each has a twin in the real library, which checks it.
#pragma once

#include <cudnn.h>

#include "test/cuda/stand_in/machine.hpp"

namespace stand_in {

struct Descriptor {
  using Attribute = cudnnBackendAttributeName_t;
  static Descriptor& of(const void* handle) {
    return Handles<Descriptor>::get(static_cast<Descriptor*>(const_cast<void*>(handle)));
  }

  const std::vector<std::int64_t>& all(Attribute name) const {
    require(values.contains(name), "a cuDNN descriptor lacks an attribute");
    return values.at(name);
  }
  std::int64_t one(Attribute name) const { return all(name).at(0); }
  const Descriptor& part(Attribute name) const { return of(std::bit_cast<void*>(one(name))); }

  cudnnBackendDescriptorType_t kind;
  void* twin = nullptr;
  bool is_final = false;
  std::map<Attribute, std::vector<std::int64_t>> values{};  // Each element's bits.
  // For an engine, its configuration or its plan: the operation, and which of its offers it is.
  const Descriptor* operation = nullptr;
  int offer = 0;
};

}  // namespace stand_in
