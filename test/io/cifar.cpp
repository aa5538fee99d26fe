#include "test/io/bytes.hpp"

using namespace tutti;
using namespace tutti::test;

namespace {

// Red, green and blue planes of 'r', 'g' and 'b'.
const std::string image = std::string(1024, 'r') + std::string(1024, 'g') + std::string(1024, 'b');

CifarBatch read(const std::string& bytes, int classes) {
  const Scratch folder;
  return load_cifar(folder.write("batch", bytes), classes);
}

}  // namespace

TEST_CASE("CIFAR: a label and three planes a record, and the fine label of two") {
  const std::string two = '\3' + image + '\11' + std::string(3072, 'x');
  for (const std::string& bytes : {two, gzip(two)}) {
    const CifarBatch batch = read(bytes, 10);
    CHECK(same(batch.labels, array<std::uint8_t>({2}, {3, 9})));
    CHECK(batch.images.shape() == Shape{2, 3, 32, 32});
    const auto pixels = batch.images.values<std::uint8_t>();
    CHECK(std::ranges::equal(pixels, image + std::string(3072, 'x')));
  }
  const CifarBatch hundred = read("\23\143" + image, 100);
  CHECK(hundred.labels.item<int>() == 99);
  CHECK(std::ranges::equal(hundred.images.values<std::uint8_t>(), image));
}

TEST_CASE("CIFAR: other forms get their cause and a remedy") {
  CHECK_REFUSED(read("\x80\2}q\1(U", 100), "cifar-100-binary.tar.gz");
  CHECK_REFUSED(read(gzip(std::string(257, 'a') + "ustar"), 10), "tar -xf");
  CHECK_REFUSED(read("", 10), "truncated");
  CHECK_REFUSED(read(image, 10), "truncated");
  CHECK_REFUSED(read(gzip('\1' + image).substr(0, 30), 10), "truncated");
  CHECK_REFUSED(read("\1\1" + image, 10), "is not CIFAR-10");
  CHECK_REFUSED(read('\12' + image, 10), "record 0 has the label 10");
  CHECK_REFUSED(read('\1' + image, 20), "10 or 100");
}
