// Two steps that C++20's ranges lack: collecting results in a vector, and joining strings.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::detail {

// Returns `function(item)` for each item, in order. The function may be a pointer to a member.
template <class Items, class Function>
auto map_to_vector(const Items& items, Function function) {
  std::vector<std::decay_t<decltype(std::invoke(function, *std::begin(items)))>> results;
  results.reserve(std::size(items));
  for (const auto& item : items) results.push_back(std::invoke(function, item));
  return results;
}

template <class Strings>
std::string join_strings(const Strings& strings, std::string_view separator) {
  std::string joined;
  for (std::string_view gap; const auto& string : strings) {
    joined.append(gap).append(string);
    gap = separator;
  }
  return joined;
}

}  // namespace tutti::detail
