#include "datasets.hpp"

#include <isa-l/crc.h>

#include <map>

#include "data/loaders.hpp"
#include "text.hpp"

namespace tutti::app {
namespace {

struct Named {
  Dataset (*load)(Team&, const TrainOptions&);
  bool has_files;
  bool has_tokens;
};

const std::map<std::string, Named> named{{"cifar10", {load_cifar10, true, false}},
                                         {"cifar100", {load_cifar100, true, false}},
                                         {"fashion-mnist", {load_fashion_mnist, true, false}},
                                         {"mnist", {load_mnist, true, false}},
                                         {"synthetic-cifar", {synthetic_cifar, false, false}},
                                         {"synthetic-tokens", {synthetic_tokens, false, true}}};

Dataset load_named(Team& team, const TrainOptions& options) {
  const std::string& name = options.dataset;
  if (!named.contains(name)) fail("unknown data set '", name, "'; choose from ", dataset_names());
  const Named& set = named.at(name);
  if (options.data_dir && !set.has_files) fail(name, " has no files; leave out --data-dir");
  if (set.has_tokens != options.tokens) {
    fail(name, " holds ", set.has_tokens ? "tokens" : "images", ", which ", options.model,
         " cannot take; use --dataset ", options.tokens ? "synthetic-tokens" : "fashion-mnist",
         ", or a FILE.npz");
  }
  return set.load(team, options);
}

}  // namespace

bool is_users_own(const TrainOptions& options) {
  std::error_code unknown;
  return detail::has_extension(options.dataset, ".npz") ||
         detail::has_extension(options.dataset, ".npy") ||
         (!named.contains(options.dataset) &&
          std::filesystem::is_directory(options.dataset, unknown));
}

Dataset load_dataset(Team& team, const TrainOptions& options) {
  if (options.labels && !detail::has_extension(options.dataset, ".npy"))
    fail("--labels goes with --dataset FILE.npy; ", options.dataset, " has its own labels");
  Dataset data = is_users_own(options) ? load_archive(team, options) : load_named(team, options);
  const Array& x = data.train.x;
  for (const std::optional<Split>& test : {data.test, data.unlabelled}) {
    if (!test ||
        (test->x.dtype() == x.dtype() && test->x.slice(0, 1).shape() == x.slice(0, 1).shape()))
      continue;
    fail(options.dataset, ": the training samples are ", describe(x), ", but the test samples are ",
         describe(test->x), "; only their number may differ");
  }
  return data;
}

std::string checksum(const Split& data) {
  std::uint32_t crc = 0;
  const auto add = [&]<class T>(const Array& array, T /*element*/) {
    if (array.dtype() != dtype_of<T>()) return;
    const auto values = array.values<T>();
    crc = crc32_gzip_refl(crc, reinterpret_cast<const unsigned char*>(values.data()),
                          values.size() * sizeof(T));
  };
  for (const Array& array : {data.x, data.y}) {
    add(array, std::uint8_t());
    add(array, std::int64_t());
    add(array, float());
  }
  return cat(std::hex, crc);
}

std::string dataset_names() {
  return names_in(named) + ", FILE.npz, FILE.npy, or a folder of npy files";
}

}  // namespace tutti::app
