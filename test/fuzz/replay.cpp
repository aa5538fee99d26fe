// The fuzzer's seeds, replayed without it.
#include <doctest/doctest.h>

#include "test/fuzz/prompt.hpp"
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

TEST_CASE(
    "the prompt's parser takes its seeds, unless they are named bad, and survives their parts") {
  REQUIRE(!fs::is_empty(fs::path(SEEDS) / "prompt"));
  for (const fs::directory_entry& seed : fs::directory_iterator(fs::path(SEEDS) / "prompt")) {
    INFO(seed.path());
    const std::string line = contents_of(seed);
    CHECK(feed_parser(line) != seed.path().filename().string().starts_with("bad"));
    for (std::size_t cut = 0; cut < line.size(); ++cut)
      CHECK_NOTHROW(feed_parser(line.substr(0, cut) + line.substr(cut + 1)));
  }
}
