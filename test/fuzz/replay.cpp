// The fuzzer's seeds, replayed without it.
#include <doctest/doctest.h>

#include "test/fuzz/readers.hpp"
#include "test/support/scratch.hpp"

using namespace tutti::test;
namespace fs = std::filesystem;

TEST_CASE("each seed is taken by its own reader, unless it is named bad, and by no other") {
  for (const auto& [format, unused] : readers()) {
    const fs::path folder = fs::path(SEEDS) / format;
    REQUIRE(!fs::is_empty(folder));
    for (const fs::directory_entry& seed : fs::directory_iterator(folder)) {
      const bool good = !seed.path().filename().string().starts_with("bad");
      for (const auto& entry : readers()) {
        INFO(seed.path(), " to the reader of ", entry.first);
        const bool expected = good && entry.first == format;
        CHECK(feed(entry.second, contents_of(seed)) == expected);
      }
    }
  }
}
