// The data sets that have names. Small files in the published formats stand in for the real ones.
#include "test/data/files.hpp"
#include "test/io/bytes.hpp"

using namespace tutti;
using namespace tutti::test;

namespace {

std::string bytes_in(const Array& array) {
  const auto bytes = array.astype(DType::u8).values<std::uint8_t>();
  return {bytes.begin(), bytes.end()};
}

// `count` labels, the last of which is the highest class.
Array labels_for(std::int64_t count, int classes) {
  Array labels = zeros<int>({count});
  for (int row = 0; int& label : labels.values<int>()) label = row++ * 7 % classes;
  labels.values<int>().back() = classes - 1;
  return labels;
}

}  // namespace

TEST_CASE_FIXTURE(Files, "MNIST under either spelling, gzipped or not, in the usual folders") {
  const Array digits = labels_for(40, 10);
  const auto wanted = losses("--dataset " + npz({{"x", x}, {"y", digits}}));
  const std::string images = idx(8, {40, 4, 4}, bytes_in(x));
  const std::string labels = idx(8, {40}, bytes_in(digits));
  folder.write("a/train-images.idx3-ubyte", images);
  folder.write("a/train-labels.idx1-ubyte.gz", gzip(labels));
  folder.write("b/MNIST/raw/train-images-idx3-ubyte.gz", gzip(images));
  folder.write("b/MNIST/raw/train-labels-idx1-ubyte.gz", labels);  // inflated by a browser
  folder.write("c/train-images-idx3-ubyte/train-images.idx3-ubyte", images);
  folder.write("c/train-labels-idx1-ubyte/train-labels-idx1-ubyte", labels);
  for (const std::string place : {"a", "b", "c"}) {
    CHECK(losses("--dataset mnist --data-dir " + place) == wanted);
  }

  refused("--dataset fashion-mnist --data-dir b", "cannot find train-images-idx3-ubyte in b");
  folder.write("d/train-images-idx3-ubyte", "another set's");
  folder.write("d/FashionMNIST/raw/train-images-idx3-ubyte", images);
  folder.write("d/FashionMNIST/raw/train-labels-idx1-ubyte", labels);
  CHECK(losses("--dataset fashion-mnist --data-dir d") == wanted);
  folder.write("keras/mnist.npz", "");
  refused("--dataset mnist --data-dir keras", "only mnist.npz; give that file's path");
  refused("--dataset mnist --data-dir data.npz", "is a file");
}

TEST_CASE_FIXTURE(Files, "CIFAR's batches, in order") {
  const Array images = pattern({25, 3, 32, 32}, 5);
  for (const int classes : {10, 100}) {
    const Array labels = labels_for(25, classes);
    const auto records = [&](int begin, int end) {
      std::string bytes;
      for (int row = begin; row < end; ++row) {
        if (classes == 100) bytes += '\1';
        bytes += bytes_in(labels.slice(row, row + 1)) + bytes_in(images.slice(row, row + 1));
      }
      return bytes;
    };
    if (classes == 10) {
      for (int i = 0; i < 5; ++i) {
        folder.write("cifar-10-batches-bin/data_batch_" + std::to_string(i + 1) + ".bin",
                     records(5 * i, 5 * i + 5));
      }
      folder.write("cifar-10-batches-bin/test_batch.bin", records(2, 9));
    } else {
      folder.write("train.bin", records(0, 25));
      folder.write("test.bin.gz", gzip(records(2, 9)));
    }
    const std::string plain = npz({{"x", images}, {"y", labels}, {"x_test", images.slice(2, 9)}});
    CHECK(losses("--predict got.npy --data-dir . --dataset cifar" + std::to_string(classes)) ==
          losses("--predict wanted.npy --dataset " + plain));
    CHECK(same(load_npy(folder / "got.npy"), load_npy(folder / "wanted.npy")));
  }
}

TEST_CASE_FIXTURE(Files, "CIFAR in a form that cannot be read") {
  folder.write("torchvision/cifar-10-batches-py/data_batch_1", "\x80\2");
  for (const std::string place : {"torchvision", "torchvision/cifar-10-batches-py"}) {
    refused("--dataset cifar10 --data-dir " + place, "download cifar-10-binary.tar.gz");
  }
  refused("--dataset cifar10 --data-dir torchvision", "the Python version");
  folder.write("cifar-100-binary.tar.gz", "");
  refused("--dataset cifar100 --data-dir .", "unpack it with tar");
}

TEST_CASE_FIXTURE(Files, "the synthetic sets are the same on every run, and of the stated size") {
  for (const auto& [flags, test_rows] : {std::pair("--dataset synthetic-cifar ", 1024),
                                         {"--dataset synthetic-tokens --model seq_lstm ", 2048}}) {
    const std::string set = flags + std::string("--batch-size 256 ");
    const auto wanted = losses(set + "--predict out.npy");
    CHECK(load_npy(folder / "out.npy").shape()[0] == test_rows);
    losses(set + "--steps 0 --save first.npz");
    CHECK(losses(set + "--init first.npz --seed 9") == wanted);
    refused(set + "--data-dir .", "has no files");
  }
  refused("--dataset synthetic-cifar --batch-size 4097", "the 4096 training samples");
  refused("--dataset synthetic-tokens --model seq_lstm --batch-size 16385", "the 16384 training");
  refused("--dataset synthetic-tokens", "holds tokens, which logreg cannot take");
  refused("--dataset mnist --model seq_lstm", "holds images, which seq_lstm cannot take");
}
