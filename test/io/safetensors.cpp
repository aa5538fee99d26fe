#include "test/io/bytes.hpp"

using namespace tutti;
using namespace tutti::test;

namespace {

std::map<std::string, Array> read(const std::string& members, const std::string& data = "") {
  return from_bytes(load_safetensors, safetensors('{' + members + '}', data));
}

}  // namespace

TEST_CASE("safetensors: tensors in any order, unaligned, empty or 0-d, and halves widened") {
  const auto arrays =
      read(tensor("brain", "BF16", "2,1", "5,9") + R"(, "__metadata__": {"dtype": "pt"}, )" +
               tensor("none", "F64", "0,3", "1,1") + ',' + tensor("half", "F16", "2", "1,5") +
               R"(, "flag": {"data_offsets": [0, 1], "shape": [], "dtype": "BOOL"})",
           '\1' + encode<std::uint16_t>({0x3C00, 0xC100, 0x3FC0, 0xC2F7}));
  CHECK(arrays.size() == 4);
  CHECK(same(arrays.at("flag"), scalar(true)));
  CHECK(same(arrays.at("none"), zeros<double>({0, 3})));
  CHECK(same(arrays.at("half"), array<float>({2}, {1, -2.5})));
  CHECK(same(arrays.at("brain"), array<float>({2, 1}, {1.5, -123.5})));
  CHECK(read(R"("__metadata__": null)").empty());
}

TEST_CASE("safetensors: a header whose length looks like gzip's or zip's first bytes") {
  for (const std::size_t length : {0x8B1F, 0x4B50}) {
    std::string header = '{' + tensor("a", "U8", "", "0,1") + '}';
    header.resize(length, ' ');
    CHECK(from_bytes(load_safetensors, safetensors(header, "\7")).at("a").item<int>() == 7);
  }
}

TEST_CASE("safetensors: each rule of the format is checked") {
  const std::string first = tensor("a", "U8", "2", "0,2") + ',';
  CHECK_REFUSED(read(first + tensor("b", "U8", "1", "3,4"), "1234"), "gap");
  CHECK_REFUSED(read(first + tensor("b", "U8", "2", "1,3"), "123"), "overlaps");
  CHECK_REFUSED(read(first + tensor("a", "U8", "1", "2,3"), "123"), "a occurs twice");
  CHECK_REFUSED(read(first + tensor("b", "U8", "1", "2,3"), "1234"), "more data");
  CHECK_REFUSED(read(first + tensor("b", "U8", "1", "2,1"), "12"), "needs 1 byte");
  CHECK_REFUSED(read(tensor("a", "F32", "2", "0,4"), "1234"), "needs 8 bytes");
  CHECK_REFUSED(read(tensor("a", "F8_E4M3", "", "0,1"), "1"), "F8_E4M3");
  CHECK_REFUSED(read(tensor("a", "U8", "4294967296,4294967296", "0,0")), "too large");
  CHECK_REFUSED(read(tensor("a", "U8", "0", "0")), "two data_offsets");
  CHECK_REFUSED(read(R"("a": {"dtype": "U8", "data_offsets": [0, 1]})", "1"), "a shape");
  CHECK_REFUSED(read(R"("a": {"dtype": "U8", "dtype": "I8"})"), "dtype occurs twice");
  for (const char* extent : {"-1", "1.0", "\"1\"", "[1]", "{}", "null", "18446744073709551615"}) {
    CAPTURE(extent);
    CHECK_REFUSED(read(tensor("a", "U8", extent, "0,1"), "1"), "does not allow");
  }
  CHECK_REFUSED(read(R"("__metadata__": {"epochs": 3})"), "does not allow");
  CHECK_REFUSED(read(R"("a": {"shape": )" + std::string(1'000'000, '[')), "does not allow");
  CHECK_REFUSED(read(tensor("\xFF", "U8", "0", "0,0")), "not valid");
  CHECK_REFUSED(read("} {"), "not valid");
  CHECK_REFUSED(read(std::string("}\0", 2)), "zero byte");
  CHECK_REFUSED(from_bytes(load_safetensors, safetensors(" {}", "")), "not a safetensors file");
}

TEST_CASE("safetensors: a saved file has every tensor aligned") {
  const Scratch folder;
  save_safetensors(folder / "a", {{"a", scalar(true)}, {"b", array<float>({1, 2}, {1, 2})}});
  std::string header = R"({"b":{"data_offsets":[0,8],"dtype":"F32","shape":[1,2]},)"
                       R"("a":{"data_offsets":[8,9],"dtype":"BOOL","shape":[]}})";
  header.resize(112, ' ');
  CHECK(contents_of(folder / "a") == safetensors(header, encode<float>({1, 2}) + '\1'));
}
