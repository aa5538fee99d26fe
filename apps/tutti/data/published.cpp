// MNIST, Fashion-MNIST and CIFAR, from the files that their makers publish.
#include <algorithm>

#include "data/folder.hpp"
#include "data/loaders.hpp"
#include "data/source.hpp"
#include "text.hpp"
#include "tutti/io.hpp"

namespace tutti::app {
namespace {

using Names = std::vector<std::string>;

Source read_idx(const std::filesystem::path& path) { return {path.string(), load_idx(path)}; }

Dataset load_idx_set(Team& team, const TrainOptions& options, const Names& subfolders,
                     const std::string& remedy) {
  constexpr std::int64_t classes = 10;
  const Folder folder(options, {"train-images-idx3-ubyte",
                                subfolders,
                                {{options.dataset + ".npz", "give that file's path to --dataset"}},
                                remedy});
  const auto load = [&](const std::string& part) {
    const std::filesystem::path path = folder / (part + "-images-idx3-ubyte");
    const auto in_team = [&](DType dtype, Shape shape) {
      return team.data(dtype, std::move(shape));
    };
    const Source images{path.string(), load_idx_into(path, in_team)};
    if (images.array.dtype() != DType::u8 || images.array.shape().size() != 3) {
      fail(images.name, " is ", describe(images.array), ", not images: u8[rows, height, width]");
    }
    const Source x{images.name, as_features(images)};
    return share(team, x, as_labels(read_idx(folder / (part + "-labels-idx1-ubyte")), classes));
  };
  return {load("train"), wants_test(options) ? std::optional(load("t10k")) : std::nullopt, classes};
}

Split read_batches(Team& team, const Folder& folder, const Names& files, int classes) {
  std::vector<CifarBatch> batches;
  batches.reserve(files.size());
  std::int64_t count = 0;
  for (const std::string& file : files) {
    count += batches.emplace_back(load_cifar(folder / file, classes)).labels.size();
  }
  Split split{team.data(DType::u8, {count, 3, 32, 32}), team.data(DType::i64, {count})};
  std::uint8_t* pixel = split.x.values<std::uint8_t>().data();
  std::int64_t* label = split.y.values<std::int64_t>().data();
  for (const CifarBatch& batch : batches) {
    pixel = std::ranges::copy(batch.images.values<std::uint8_t>(), pixel).out;
    label = std::ranges::copy(batch.labels.values<std::uint8_t>(), label).out;
  }
  return split;
}

struct Cifar {
  int classes;
  Names train;
  std::string test;
  std::string binary_folder;
  std::string python_folder;
};

Dataset load_cifar_set(Team& team, const TrainOptions& options, const Cifar& set) {
  const std::string archive = cat("cifar-", set.classes, "-binary.tar.gz");
  const std::string download = "download " + archive + " and unpack it";
  const std::string pickles =
      "that is the Python version, whose pickles only Python can read: " + download;
  const std::string& first = set.train[0];
  const Folder folder(
      options, {first,
                {set.binary_folder, options.dataset, options.dataset + '/' + set.binary_folder},
                {{archive, "unpack it with tar -xf"},
                 {set.python_folder, pickles},
                 {cat("cifar-", set.classes, "-python.tar.gz"), pickles},
                 {std::filesystem::path(first).stem().string(), pickles}},
                download + " there"});
  Dataset data{read_batches(team, folder, set.train, set.classes), {}, set.classes};
  if (wants_test(options)) data.test = read_batches(team, folder, {set.test}, set.classes);
  return data;
}

}  // namespace

Dataset load_mnist(Team& team, const TrainOptions& options) {
  return load_idx_set(team, options, {"MNIST/raw", "MNIST", "mnist", "raw"},
                      "put MNIST's four files there");
}

Dataset load_fashion_mnist(Team& team, const TrainOptions& options) {
  return load_idx_set(team, options,
                      {"FashionMNIST/raw", "FashionMNIST", "fashion-mnist", "fashion", "raw"},
                      options.data_dir ? "put Fashion-MNIST's four files there"
                                       : "install Debian's dataset-fashion-mnist");
}

Dataset load_cifar10(Team& team, const TrainOptions& options) {
  const Names train{"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin", "data_batch_4.bin",
                    "data_batch_5.bin"};
  return load_cifar_set(
      team, options, {10, train, "test_batch.bin", "cifar-10-batches-bin", "cifar-10-batches-py"});
}

Dataset load_cifar100(Team& team, const TrainOptions& options) {
  return load_cifar_set(team, options,
                        {100, {"train.bin"}, "test.bin", "cifar-100-binary", "cifar-100-python"});
}

}  // namespace tutti::app
