// Serializes values to bytes and back, for commands and schedules that pass between processes. Both
// ends must run the same build of the program, so this is not a file format.
#pragma once

#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "core/message.hpp"
#include "core/storage.hpp"

namespace tutti::detail {

// A struct becomes serializable by listing its members:
//   static auto fields(auto& s) { return std::tie(s.a, s.b); }
template <class T>
concept HasFields = requires(T& value) { T::fields(value); };

// A type without padding is copied byte for byte and needs no list. It must own no memory.
template <class T>
concept Flat = !HasFields<T> && (std::has_unique_object_representations_v<T> ||
                                 std::is_floating_point_v<T> || std::is_empty_v<T>);

// Appends values to a string of bytes. Equal values give equal bytes, so those also serve as a key.
class Writer {
 public:
  template <class... Ts>
  void operator()(const Ts&... values) {
    (write(values), ...);
  }

  const std::string& bytes() const { return bytes_; }
  std::string take() { return std::move(bytes_); }
  void clear() { bytes_.clear(); }  // Keeps the capacity.

 private:
  void raw(const void* data, std::size_t size) {
    if (size != 0) bytes_.append(static_cast<const char*>(data), size);
  }
  template <Flat T>
  void write(const T& value) {
    if constexpr (!std::is_empty_v<T>) raw(static_cast<const void*>(&value), sizeof(T));
  }
  template <HasFields T>
  void write(const T& value) {
    std::apply([this](const auto&... members) { (*this)(members...); }, T::fields(value));
  }
  template <class T>
  void write(const std::vector<T>& list) {
    write(list.size());
    if constexpr (Flat<T>) {
      raw(static_cast<const void*>(list.data()), list.size() * sizeof(T));
    } else {
      for (const T& item : list) write(item);
    }
  }
  template <class... Ts>
  void write(const std::variant<Ts...>& choice) {
    write(choice.index());
    std::visit([this](const auto& value) { this->write(value); }, choice);
  }
  void write(const std::string& text) {
    write(text.size());
    raw(text.data(), text.size());
  }
  void write(const Number& number) { (*this)(number.real, number.integer, number.is_integer); }
  void write(const Array& array) {
    (*this)(array.dtype(), array.shape());
    raw(data_of(array), bytes_of(array));
  }

  std::string bytes_;
};

// Reads values in the order in which a Writer wrote them. It reads into existing objects and keeps
// their capacity, so a repeated message allocates nothing.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  template <class... Ts>
  void operator()(Ts&... values) {
    (read(values), ...);
  }

  template <class T>
  T get() {
    T value{};
    read(value);
    return value;
  }

 private:
  void raw(void* data, std::size_t size) {
    ensure(size <= rest_.size());
    copy_bytes(data, rest_.data(), size);
    rest_.remove_prefix(size);
  }
  template <Flat T>
  void read(T& value) {
    if constexpr (!std::is_empty_v<T>) raw(static_cast<void*>(&value), sizeof(T));
  }
  template <HasFields T>
  void read(T& value) {
    std::apply([this](auto&... members) { (*this)(members...); }, T::fields(value));
  }
  template <class T>
  void read(std::vector<T>& list) {
    if constexpr (std::is_default_constructible_v<T>) {
      list.resize(get<std::size_t>());
    } else {
      list.resize(get<std::size_t>(), T(0));
    }
    if constexpr (Flat<T>) {
      raw(static_cast<void*>(list.data()), list.size() * sizeof(T));
    } else {
      for (T& item : list) read(item);
    }
  }
  template <class... Ts>
  void read(std::variant<Ts...>& choice) {
    const auto index = get<std::size_t>();
    [&]<std::size_t... i>(std::index_sequence<i...>) {
      if (index != choice.index())
        ((index == i ? void(choice.template emplace<i>()) : void()), ...);
    }(std::index_sequence_for<Ts...>{});
    std::visit([this](auto& value) { this->read(value); }, choice);
  }
  void read(std::string& text) {
    text.resize(get<std::size_t>());
    raw(text.data(), text.size());
  }
  void read(Number& number) { (*this)(number.real, number.integer, number.is_integer); }
  void read(Array& array) {
    const auto dtype = get<DType>();
    array = uninitialized(dtype, get<Shape>());
    raw(data_of(array), bytes_of(array));
  }

  std::string_view rest_;
};

}  // namespace tutti::detail
