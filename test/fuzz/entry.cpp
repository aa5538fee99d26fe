// libFuzzer's entry points. The flag --reader=NAME picks the target. See scripts/fuzz.
#include <cstdio>
#include <cstdlib>

#include "test/fuzz/readers.hpp"

namespace {

tutti::test::Reader chosen = nullptr;

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  for (const std::string_view argument : std::span(*argv, *argc)) {
    for (const auto& [name, reader] : tutti::test::readers()) {
      if (argument == "--reader=" + name) chosen = reader;
    }
  }
  if (chosen == nullptr) {
    std::fputs("pass --reader=NAME, where NAME is a folder of test/fuzz/seeds\n", stderr);
    std::exit(2);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  tutti::test::feed(chosen, {reinterpret_cast<const char*>(data), size});
  return 0;
}
