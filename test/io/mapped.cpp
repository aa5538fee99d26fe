// Mapped files give what loading them gives, and never change.
#include "test/support/checks.hpp"
#include "test/support/scratch.hpp"

namespace tutti::test {

TEST_CASE("a mapped npy file has the loaded values, and writes do not reach it") {
  const Scratch folder;
  for (const Array& value : {random_array({700, 3}, 1), random_array({}, 2, DType::f32),
                             ones<std::uint8_t>({2}), zeros<int>({0, 4}), ones<bool>({3})}) {
    save_npy(folder / "a.npy", value);
    const Array mapped = map_npy(folder / "a.npy");
    CHECK(same(mapped, value));
    CHECK(mapped.is_mapped() == (value.dtype() != DType::boolean));  // Those must be made 0 or 1.
    CHECK_FALSE(mapped.copy().is_mapped());
  }
  save_npy(folder / "a.npy", ones<float>({4}));
  Array mapped = map_npy(folder / "a.npy").slice(1, 3);
  mapped.values<float>()[0] = 7;
  CHECK(same(load_npy(folder / "a.npy"), ones<float>({4})));
  save_npy(folder / "a.npy",
           zeros<float>({1}));  // It replaces the file, and the mapping keeps the old.
  CHECK(doubles(mapped) == Doubles{7, 1});
}

TEST_CASE("a mapped safetensors file has the loaded values, however small it is") {
  const Scratch folder;
  using Arrays = std::map<std::string, Array>;
  for (const Arrays& arrays :
       {Arrays{{"a", ones<std::uint8_t>({1})}},
        Arrays{{"a", random_array({9, 2}, 1)}, {"b", ones<bool>({3})}, {"c", ones<int>({5})}}}) {
    save_safetensors(folder / "w.safetensors", arrays);
    const Arrays mapped = map_safetensors(folder / "w.safetensors");
    CHECK(mapped.at("a").is_mapped());
    for (const auto& [name, value] : arrays) CHECK(same(mapped.at(name), value));
  }
}

TEST_CASE("a file that is too short or too long is not mapped, and one that shrinks is an error") {
  const Scratch folder;
  const std::filesystem::path path = folder / "a.npy";
  save_npy(path, ones<float>({10'000}));
  const Array mapped = map_npy(path);
  const std::uintmax_t size = file_size(path);
  resize_file(path, size + 1);
  CHECK_REFUSED(map_npy(path), "more data");
  resize_file(path, size / 2);
  CHECK_REFUSED(map_npy(path), "truncated");
  CHECK_REFUSED(mapped.copy(), "a.npy has shrunk");
  CHECK_REFUSED(save_npy(folder / "b.npy", mapped), "has shrunk");
}

}  // namespace tutti::test
