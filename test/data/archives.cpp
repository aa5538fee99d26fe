// --dataset FILE.npz
#include "test/data/files.hpp"

using namespace tutti;
using namespace tutti::test;

namespace {

struct Archives : Files {
  std::string data(const Arrays& arrays) const { return "--dataset " + npz(arrays); }

  Array one_hot(std::int64_t width) const {
    Array hot = zeros<float>({y.size(), width});
    for (int row = 0; row < y.size(); ++row) hot.values<float>()[row * width + row % 3] = 1;
    return hot;
  }
};

}  // namespace

TEST_CASE_FIXTURE(Archives, "labels of any type, as a column or one-hot") {
  const auto wanted = losses();
  for (const Array& labels :
       {y.astype(DType::u8), y.astype(DType::i32).reshape({40, 1}), y.astype(DType::f32),
        one_hot(3), one_hot(3).astype(DType::boolean)}) {
    CHECK(losses(data({{"x", x}, {"y", labels}})) == wanted);
  }
  losses(data({{"x", x}, {"y", one_hot(5)}}) + "--save w.npz");
  CHECK(load_npz(folder / "w.npz").at("fc1.bias").size() == 5);

  Array soft = one_hot(3);
  soft.values<float>()[3] = 0.1;
  refused(data({{"x", x}, {"y", soft}}), "row 1 is not one-hot");
  refused(data({{"x", x}, {"y", zeros<float>({40, 3})}}), "row 0 is not one-hot");
  refused(data({{"x", x}, {"y", scalar(1)}}), "one class number a row");
}

TEST_CASE_FIXTURE(Archives, "Keras's names, and the test set") {
  const Array few_x = x.slice(3, 10), few_y = y.slice(3, 10);
  const auto validated = [&](const Arrays& arrays) {
    const Report report = train(defaults + data(arrays) + "--validate");
    return std::pair(report.losses, report.numbers.at("accuracy"));
  };
  const auto wanted = validated({{"x", x}, {"y", y}, {"x_test", few_x}, {"y_test", few_y}});
  CHECK(wanted.second * 7 == doctest::Approx(std::round(wanted.second * 7)));
  CHECK(validated({{"x_train", x}, {"y_train", y}, {"x_test", few_x}, {"y_test", few_y}}) ==
        wanted);
  CHECK(validated({{"X_train", x}, {"Y_train", y}, {"X_test", few_x}, {"Y_test", few_y}}) ==
        wanted);

  refused(data({{"x", x}, {"x_train", x}, {"y", y}}), "both x and x_train");
  refused(data({{"x", x}, {"y", y}, {"x_test", x.slice(0, 1)}, {"y_test", array<int>({1}, {3})}}) +
              "--validate",
          "y_test has 4 classes, but the training labels have 3");
  losses(data({{"x", x}, {"y", y}, {"x_test", few_x}}) + "--predict out.npy");
  CHECK(load_npy(folder / "out.npy").shape()[0] == 7);
}

TEST_CASE_FIXTURE(Archives, "images with no channel axis, or with channels last") {
  const std::string model = "--model cnn_3_layers ";
  const auto gray = losses(model);
  CHECK(losses(model + data({{"x", x.reshape({40, 4, 4})}, {"y", y}})) == gray);
  CHECK(losses(model + data({{"x", x.reshape({40, 4, 4, 1})}, {"y", y}})) == gray);

  for (const Array& first : {pattern({40, 3, 4, 6}, 1), random_array({40, 8, 5, 5}, 1)}) {
    const auto wanted = losses(data({{"x", first.reshape({40, -1})}, {"y", y}}));
    CHECK(losses(data({{"x", first}, {"y", y}})) == wanted);
    CHECK(losses(data({{"x", permuted(first, {0, 2, 3, 1})}, {"y", y}})) == wanted);
  }

  const Array cube = pattern({40, 3, 3, 3}, 1);
  refused(data({{"x", cube}, {"y", y}}), "channels could be first or last");
  const auto wanted = losses(data({{"x", cube.reshape({40, 27})}, {"y", y}}));
  CHECK(losses(data({{"x", cube}, {"y", y}, {"channels_last", scalar(false)}})) == wanted);
  CHECK(losses(data(
            {{"x", permuted(cube, {0, 2, 3, 1})}, {"y", y}, {"channels_last", scalar(true)}})) ==
        wanted);
}

TEST_CASE_FIXTURE(Archives, "integers are tokens only for a model that takes tokens") {
  const auto tokens = [&](const Array& rows) {
    return "--model seq_lstm --batch-size 2 " + data({{"x", rows}, {"y", y.slice(0, 2)}});
  };
  const Array full = array<std::int64_t>({2, 2}, {5, 199, 0, 7});
  const auto wanted = losses(tokens(full));
  CHECK(losses(tokens(full.astype(DType::u8))) == wanted);
  CHECK(near(losses(tokens(array<int>({2, 3}, {5, 199, -1, 0, 7, -1}))), wanted));

  refused(tokens(array<int>({2, 2}, {1, -1, -1, 2})), "token 2 after padding in row 1");
  refused(tokens(array<int>({2, 2}, {1, -100, 1, 2})), "token -100 in row 0");
  refused(tokens(full.astype(DType::f32)), "this model takes tokens");
  refused(tokens(full) + "--model mlp", "could be pixels, numbers or tokens");
}
