#include "repl/language/mistake.hpp"

#include <algorithm>
#include <cctype>

namespace tutti::detail::prompt {
namespace {

// Returns the edit distance: the fewest insertions, deletions, changes and swaps of neighbours that
// turn one word into the other. It ignores case.
std::size_t edits_between(std::string_view a, std::string_view b) {
  const auto same = [&](std::size_t i, std::size_t j) {
    return std::tolower(static_cast<unsigned char>(a[i - 1])) ==
           std::tolower(static_cast<unsigned char>(b[j - 1]));
  };
  std::vector edits(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      std::size_t& least = edits[i][j] = i + j;
      if (i == 0 || j == 0) continue;
      least =
          std::min({edits[i - 1][j] + 1, edits[i][j - 1] + 1, edits[i - 1][j - 1] + !same(i, j)});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j))
        least = std::min(least, edits[i - 2][j - 2] + 1);
    }
  }
  return edits.back().back();
}

// Counts UTF-8 characters, by leaving out the continuation bytes, which are 10xxxxxx.
std::size_t characters_in(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

std::string underline(std::string_view line, Span where) {
  constexpr std::size_t context = 70;
  const std::size_t begin = std::min(where.begin, line.size());
  const std::size_t first = begin - std::min(begin, context);
  std::string shown(line.substr(first, begin - first + context));
  std::ranges::replace_if(shown, [](unsigned char byte) { return byte < ' '; }, ' ');
  const std::size_t indent = characters_in(shown.substr(0, begin - first));
  const std::size_t width = characters_in(shown.substr(begin - first, where.end - begin));
  return cat("  ", printable(shown), "\n  ", std::string(indent, ' '), '^',
             std::string(std::max<std::size_t>(width, 1) - 1, '~'), '\n');
}

std::string suggestion(const std::string& word, const std::vector<std::string>& known,
                       const std::string& otherwise) {
  std::string best;
  // A close name is within about one edit for every three letters, and never more than three.
  std::size_t too_many = std::min<std::size_t>((word.size() + 1) / 3, 3) + 1;
  for (const std::string& name : known) {
    // The distance takes quadratic time, so skip names that are huge or far shorter than the word.
    if (std::max(name.size(), word.size()) > std::min<std::size_t>(name.size(), 100) + too_many)
      continue;
    if (const std::size_t edits = edits_between(word, name); edits < too_many && name != word) {
      too_many = edits;
      best = name;
    }
  }
  return best.empty() ? otherwise : cat("; did you mean '", best, "'?");
}

}  // namespace tutti::detail::prompt
