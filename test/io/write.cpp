#include <sys/resource.h>

#include "test/io/bytes.hpp"

using namespace tutti;
using namespace tutti::test;
namespace fs = std::filesystem;

namespace {

// While it lives, a write past 1000 bytes fails, as on a full disk.
class SmallDisk {
 public:
  SmallDisk() {
    getrlimit(RLIMIT_FSIZE, &old_limit_);
    const rlimit small{1000, old_limit_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &small);
  }
  ~SmallDisk() { setrlimit(RLIMIT_FSIZE, &old_limit_); }

 private:
  rlimit old_limit_{};
};

}  // namespace

TEST_CASE("every dtype and kind of shape survives npy, npz and safetensors") {
  const Scratch folder;
  const Array source = array<int>({3, 2}, {0, 1, 2, 3, 100, 255});
  std::map<std::string, Array> arrays{{"default", Array()}, {"größe/of.npy", source}};
  for (const DType dtype :
       {DType::boolean, DType::u8, DType::i32, DType::i64, DType::f32, DType::f64}) {
    const Array all = source.astype(dtype);
    for (const Array& array : {all, all.slice(1, 3), all.slice(0, 0), all.reshape({-1}),
                               all.reshape({-1}).slice(4, 5).reshape({})}) {
      save_npy(folder / "a.npy", array);
      CHECK(same(load_npy(folder / "a.npy"), array));
      arrays[std::to_string(arrays.size())] = array;
    }
  }
  arrays["\"quoted\\\n"] = source;
  for (const auto& [save, load] :
       {std::pair(&save_npz, &load_npz), {&save_safetensors, &load_safetensors}}) {
    save(folder / "all", arrays);
    const auto loaded = load(folder / "all", Halves::widen);
    CHECK(loaded.size() == arrays.size());
    for (const auto& [name, array] : arrays) CHECK(same(loaded.at(name), array));
    save(folder / "all", {});
    CHECK(load(folder / "all", Halves::widen).empty());
  }
}

TEST_CASE("an npy file is version 1, with its data on a 64-byte boundary") {
  const Scratch folder;
  save_npy(folder / "a", array<float>({2}, {1, 2}));
  std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': (2, ), }";
  header.resize(128 - 11, ' ');
  CHECK(contents_of(folder / "a") == npy(header + '\n', encode<float>({1, 2})));
}

TEST_CASE("an archive bears no date, so equal arrays give equal files") {
  const Scratch folder;
  save_npz(folder / "a", {{"x", scalar(1)}});
  const std::string first_of_1980{0, 0, 0x21, 0};
  CHECK(contents_of(folder / "a").substr(10, 4) == first_of_1980);
}

TEST_CASE("a failed save leaves the earlier file whole, and nothing else") {
  const Scratch folder;
  const fs::path file = folder.write("a", "earlier");
  const auto on_small_disk = [](const auto& save) {
    const SmallDisk disk;
    save(ones<float>({10000}));
  };
  CHECK_REFUSED(on_small_disk([&](const Array& x) { save_npy(file, x); }), "cannot write");
  CHECK_REFUSED(on_small_disk([&](const Array& x) { save_npz(file, {{"x", x}}); }), "cannot write");
  CHECK_REFUSED(on_small_disk([&](const Array& x) { save_safetensors(file, {{"x", x}}); }),
                "cannot write");
  CHECK_REFUSED(save_safetensors(file, {{"__metadata__", Array()}}), "reserves the name");
  CHECK_REFUSED(save_safetensors(file, {{"\xFF", Array()}}), "not UTF-8");
  CHECK_REFUSED(save_npy(folder / "no/a", Array()), "No such file");
  CHECK_REFUSED(save_npz(folder.path(), {}), "not a regular file");
  CHECK(contents_of(file) == "earlier");
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("saving keeps a link and its target's permissions") {
  const Scratch folder;
  const fs::path target = folder.write("target", "");
  fs::permissions(target, fs::perms::owner_all);
  fs::create_symlink(target, folder / "link");
  save_npz(folder / "link", {{"x", scalar(1)}});
  CHECK(load_npz(target).contains("x"));
  CHECK(fs::status(target).permissions() == fs::perms::owner_all);
}
