// Feeding arbitrary bytes to the prompt's parser.
#pragma once

#include <string_view>

namespace tutti::test {

// Whether it took them as a line. Throws if what it made, or its complaint, lies outside the line,
// or if the tree is deeper than the limit.
bool feed_parser(std::string_view line);

}  // namespace tutti::test
