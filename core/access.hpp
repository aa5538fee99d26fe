// Lets the library reach the private members of its public classes, which name Access as a friend.
// For example, Access::data(array) is a reference to `array.data_`.
#pragma once

#include "tutti/detail.hpp"

namespace tutti::detail {

// Each accessor is a template, so that this header needs none of the classes that it opens.
struct Access {
#define TUTTI_FIELD(name) \
  static constexpr auto& name(auto& object) { return object.name##_; }
  TUTTI_FIELD(callable)
  TUTTI_FIELD(data)
  TUTTI_FIELD(dims)
  TUTTI_FIELD(dtype)
  TUTTI_FIELD(factor)
  TUTTI_FIELD(first_row)
  TUTTI_FIELD(id)
  TUTTI_FIELD(index)
  TUTTI_FIELD(inputs)
  TUTTI_FIELD(list)
  TUTTI_FIELD(location)
  TUTTI_FIELD(mapped)
  TUTTI_FIELD(names)
  TUTTI_FIELD(node)
  TUTTI_FIELD(number)
  TUTTI_FIELD(outputs)
  TUTTI_FIELD(payload)
  TUTTI_FIELD(rank)
  TUTTI_FIELD(rows)
  TUTTI_FIELD(shape)
  TUTTI_FIELD(shared)
  TUTTI_FIELD(size)
  TUTTI_FIELD(state)
  TUTTI_FIELD(value)
#undef TUTTI_FIELD

  template <class T>
  static T make() {
    return T();
  }
};

}  // namespace tutti::detail
