#include "device/philox.hpp"

#include <doctest/doctest.h>

using namespace tutti::detail;

TEST_CASE("philox gives the known answers published with Random123") {
  CHECK(philox({0, 0, 0, 0}, 0) == PhiloxWords{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(philox({0xffffffff, 0xffffffff, 0xffffffff, 0xffffffff}, 0xffffffffffffffff) ==
        PhiloxWords{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
  CHECK(philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, 0x299f31d0a4093822) ==
        PhiloxWords{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

TEST_CASE("uniform numbers are the top bits of those words") {
  CHECK(uniform_at<float>(0, 0, 1) == 0x0.e169c5p0F);
  CHECK(uniform_at<double>(0, 0, 1) == 0x0.9b00dbd8bc57a8p0);
}
