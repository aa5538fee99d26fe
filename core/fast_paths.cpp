#include "core/fast_paths.hpp"

#include <algorithm>
#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/split.hpp>
#include <vector>

#include "core/environment.hpp"

namespace tutti::detail {

bool is_enabled(FastPath path) {
  std::vector<std::string> words;
  boost::split(words, environment_value("TUTTI_DISABLE"), boost::is_any_of(", "));
  for (const std::string& word : words) {
    if (word.empty() || word == "all" || std::ranges::count(fast_path_names, word) > 0) continue;
    fail("TUTTI_DISABLE names '", word, "', but takes only `all` or some of ",
         std::vector<std::string>(fast_path_names.begin(), fast_path_names.end()));
  }
  return std::ranges::none_of(words, [&](const std::string& word) {
    return word == "all" || word == fast_path_names.at(static_cast<std::size_t>(path));
  });
}

}  // namespace tutti::detail
