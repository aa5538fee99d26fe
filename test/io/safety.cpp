// What a save may replace and what it leaves behind, and names and files that are not plain.
#include <sys/wait.h>

#include <csignal>

#include "io/atomic_file.hpp"
#include "test/io/bytes.hpp"

using namespace tutti;
using namespace tutti::test;
using doctest::Contains;

namespace {

std::ptrdiff_t files_in(const Scratch& folder) {
  return std::distance(std::filesystem::directory_iterator(folder.path()), {});
}

}  // namespace

TEST_CASE("a save follows links to a file that does not exist yet, but no loop") {
  const Scratch folder;
  std::filesystem::create_directory(folder / "disk");
  std::filesystem::create_symlink("disk/w.npy", folder / "second");
  std::filesystem::create_symlink("second", folder / "first");
  save_npy(folder / "first", scalar(7));
  CHECK(is_symlink(folder / "first"));
  CHECK(load_npy(folder / "disk/w.npy").item<int>() == 7);
  std::filesystem::create_symlink("loop", folder / "loop");
  CHECK_THROWS_WITH_AS(save_npy(folder / "loop", scalar(7)), Contains("symbolic links"), Error);
}

TEST_CASE("a read-only file is not replaced") {
  const Scratch folder;
  const auto path = folder.write("best.npz", "precious");
  permissions(path, std::filesystem::perms::owner_read);
  CHECK_THROWS_WITH_AS(save_npz(path, {{"a", scalar(1)}}), Contains("read-only"), Error);
  CHECK(contents_of(path) == "precious");
}

TEST_CASE("a file with the longest name is saved") {
  const Scratch folder;
  const auto path = folder / std::string(255, 'n');
  save_npz(path, {{"a", scalar(1)}});
  CHECK(load_npz(path).contains("a"));
}

TEST_CASE("the next save removes the draft of a killed one, but not of a live one") {
  const Scratch folder;
  for (int killed = 0; killed < 3; ++killed) {
    const int child = ::fork();
    if (child == 0) {
      const detail::AtomicFile file(folder / "w.npy");
      raise(SIGKILL);
    }
    waitpid(child, nullptr, 0);
    CHECK(files_in(folder) == 1);
  }
  detail::AtomicFile slow(folder / "w.npy");
  slow.write("last", 4);
  save_npy(folder / "w.npy", scalar(1));
  slow.commit();
  CHECK(contents_of(folder / "w.npy") == "last");
  CHECK(files_in(folder) == 1);
}

TEST_CASE("a file has one reservation at a time, by any of its paths") {
  const Scratch folder;
  std::filesystem::create_symlink("run.npz", folder / "link");
  {
    const FileReservation first(folder / "run.npz");
    CHECK_THROWS_WITH_AS(FileReservation(folder / "link"), Contains("is writing it"), Error);
    save_npy(folder / "run.npz", scalar(1));
    CHECK_THROWS_AS(FileReservation(folder / "run.npz"), Error);
  }
  CHECK_NOTHROW(FileReservation(folder / "link"));
  CHECK(files_in(folder) == 2);
}

TEST_CASE("a name comes back as it was saved, or is refused without its control characters") {
  const Scratch folder;
  for (const std::string name :
       {"größe", "a\x1b[1m\n", "a/b\\c", "", "x.npy", "__MACOSX/x", "d/"}) {
    save_npz(folder / "a", {{name, scalar(1)}});
    CHECK(load_npz(folder / "a").contains(name));
  }
  for (const std::string& name :
       {std::string("\x1b[1mgröße"), std::string("gr\xf6"), std::string("a\0b", 3)})
    CHECK_THROWS_WITH_AS(save_npz(folder / "a", {{name, scalar(1)}}), Contains("\\x"), Error);
  CHECK_THROWS_AS(save_npz(folder / "a", {{std::string(70'000, 'n'), scalar(1)}}), Error);
}

TEST_CASE("a file of another kind shows how it starts") {
  const Scratch folder;
  const std::string pointer =
      "version https://git-lfs.github.com/spec/v1\noid sha256:" + std::string(64, '0');
  for (const auto& [bytes, shown] :
       std::map<std::string, const char*>{{pointer, "git-lfs.github.com/spec/v1\\x0aoid"},
                                          {"404", "\"404\""},
                                          {"", "empty"},
                                          {R"({"error": "gated"})", "gated"}}) {
    const auto path = folder.write("file", bytes);
    CHECK_THROWS_WITH_AS(load_npy(path), Contains(shown), Error);
    CHECK_THROWS_WITH_AS(load_npz(path), Contains(shown), Error);
    CHECK_THROWS_WITH_AS(load_idx(path), Contains(shown), Error);
    CHECK_THROWS_WITH_AS(load_safetensors(path), Contains(shown), Error);
    CHECK_THROWS_WITH_AS(load_weights(path), Contains(shown), Error);
    CHECK_THROWS_WITH_AS(load_cifar(path, 10), Contains(shown), Error);
  }
}

TEST_CASE("a sharded model loads by its index or its folder") {
  const Scratch folder;
  CHECK_THROWS_WITH_AS(load_weights(folder.path()), Contains("no .safetensors file"), Error);
  save_safetensors(folder / "1.safetensors", {{"a", scalar(1)}});
  CHECK(load_weights(folder.path()).size() == 1);
  save_safetensors(folder / "2.safetensors", {{"b", scalar(2)}, {"c", scalar(3)}});
  CHECK_THROWS_WITH_AS(load_weights(folder.path()), Contains("index.json"), Error);
  const auto index_with = [&](const std::string& shard_of_b) {
    return folder.write(
        "model.safetensors.index.json",
        "\xEF\xBB\xBF\n{\"weight_map\": {\"a\": \"1.safetensors\", \"b\": " + shard_of_b + "}}");
  };
  for (const auto& path : {index_with(R"("2.safetensors")"), folder.path()}) {
    const auto arrays = load_safetensors(path);
    CHECK(arrays.at("a").item<int>() + 10 * arrays.at("b").item<int>() +
              100 * arrays.at("c").item<int>() ==
          321);
  }
  CHECK_THROWS_WITH_AS(load_weights(index_with(R"("3.safetensors")")), Contains("missing"), Error);
  CHECK_THROWS_WITH_AS(load_weights(index_with(R"("1.safetensors")")), Contains("lacks"), Error);
  for (const char* outside : {R"("../2.safetensors")", R"("/2.safetensors")", "2"})
    CHECK_THROWS_WITH_AS(load_weights(index_with(outside)), Contains("within"), Error);
}
