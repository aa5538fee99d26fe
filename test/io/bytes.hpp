// Files put together by hand, from the formats' descriptions and without the code under test.
#pragma once

#include <zlib.h>

#include <algorithm>
#include <string>

#include "test/support/checks.hpp"
#include "test/support/scratch.hpp"
#include "tutti/io.hpp"

namespace tutti::test {

template <class T>
std::string encode(const std::vector<T>& values, bool big_endian = false) {
  std::string bytes;
  for (const T value : values) {
    std::string one(reinterpret_cast<const char*>(&value), sizeof value);
    if (big_endian) std::ranges::reverse(one);
    bytes += one;
  }
  return bytes;
}

inline std::string dict(const std::string& descr, const std::string& shape, bool fortran = false) {
  return "{'descr': '" + descr + "', 'fortran_order': " + (fortran ? "True" : "False") +
         ", 'shape': " + shape + ", }\n";
}

inline std::string npy(const std::string& header, const std::string& data, char version = 1) {
  const std::string length = encode<std::size_t>({header.size()}).substr(0, version == 1 ? 2 : 4);
  return std::string("\x93NUMPY") + version + '\0' + length + header + data;
}

inline std::string idx(char type, const std::vector<std::uint32_t>& shape,
                       const std::string& data) {
  return std::string{0, 0, type, static_cast<char>(shape.size())} + encode(shape, true) + data;
}

inline std::string safetensors(const std::string& header, const std::string& data) {
  return encode<std::uint64_t>({header.size()}) + header + data;
}

// One member of a safetensors header.
inline std::string tensor(const std::string& name, const std::string& dtype,
                          const std::string& shape, const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":[)" + shape +
         R"(],"data_offsets":[)" + offsets + "]}";
}

inline std::string gzip(const std::string& bytes) {
  const Scratch folder;
  gzFile file = gzopen((folder / "gz").c_str(), "wb");
  gzwrite(file, bytes.data(), bytes.size());
  gzclose(file);
  return contents_of(folder / "gz");
}

// Returns what `load` makes of a file with these bytes.
template <class Result, class... Options>
Result from_bytes(Result (*load)(const std::filesystem::path&, Options...),
                  const std::string& bytes) {
  static const Scratch folder;
  return load(folder.write("file", bytes), Options()...);
}

}  // namespace tutti::test
