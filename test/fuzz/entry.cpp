// libFuzzer's entry points. The flag --reader=NAME picks the target. See scripts/fuzz.
#include <cstdio>
#include <cstdlib>
#include <functional>

#include "test/fuzz/prompt.hpp"
#include "test/fuzz/readers.hpp"

namespace {

std::function<bool(std::string_view)> chosen;

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  for (const std::string_view argument : std::span(*argv, *argc)) {
    for (const auto& [name, reader] : tutti::test::readers()) {
      if (argument == "--reader=" + name) chosen = std::bind_front(tutti::test::feed, reader);
    }
    if (argument == "--reader=prompt") chosen = tutti::test::feed_parser;
  }
  if (chosen == nullptr) {
    std::fputs("pass --reader=NAME, where NAME is a folder of test/fuzz/seeds\n", stderr);
    std::exit(2);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  chosen({reinterpret_cast<const char*>(data), size});
  return 0;
}
