// --init and --save
#include "test/data/files.hpp"

using namespace tutti;
using namespace tutti::test;
namespace fs = std::filesystem;

namespace {

struct WeightFiles : Files {
  // The weights that the model has after `arguments`, with no training.
  Arrays weights(const std::string& arguments) const {
    losses("--steps 0 --save out.npz " + arguments);
    return load_npz(folder / "out.npz");
  }

  std::string init(const Arrays& arrays) const { return "--init " + npz(arrays); }
};

bool same_arrays(const Arrays& got, const Arrays& wanted) {
  return std::ranges::equal(got, wanted, [](const auto& a, const auto& b) {
    return a.first == b.first && same(a.second, b.second);
  });
}

// Each layer's weight, through `convert`, and then its bias.
Arrays by_position(const Arrays& named, const std::vector<std::string>& layers,
                   Array (*convert)(const Array&)) {
  Arrays arrays;
  for (const std::string& layer : layers) {
    const std::size_t next = arrays.size();
    arrays["arr_" + std::to_string(next)] = convert(named.at(layer + ".weight"));
    arrays["arr_" + std::to_string(next + 1)] = named.at(layer + ".bias");
  }
  return arrays;
}

Array as_in_pytorch(const Array& weight) { return weight; }

// W.T for a dense layer, and W[:, :, ::-1, ::-1] for a convolution.
Array as_in_lasagne(const Array& weight) {
  if (weight.shape().size() == 2) return permuted(weight, {1, 0});
  const std::int64_t side = weight.shape()[3];
  Array result = weight.copy();
  for (std::int64_t at = 0; float& value : result.values<float>()) {
    const std::int64_t filter = at / (side * side), i = at / side % side, j = at % side;
    value = weight.values<float>()[(filter * side + side - 1 - i) * side + side - 1 - j];
    ++at;
  }
  return result;
}

}  // namespace

TEST_CASE_FIXTURE(WeightFiles, "the name picks the format to save, and the contents that to load") {
  const Arrays wanted = weights("--seed 5");
  losses("--seed 5 --steps 0 --save w.safetensors");
  CHECK(same_arrays(load_safetensors(folder / "w.safetensors"), wanted));
  fs::copy(folder / "w.safetensors", folder / "tensors.npz");
  fs::copy(folder / "out.npz", folder / "archive.safetensors");
  for (const std::string file : {"w.safetensors", "tensors.npz", "archive.safetensors"}) {
    CHECK(same_arrays(weights("--init " + file), wanted));
  }
  folder.write("page.safetensors", "<html>Not found</html>");
  refused("--init page.safetensors", "not a safetensors file");
  folder.write("old.pt", "\x80\2\x8A\12 and so on");
  refused("--init old.pt", "pickle, as torch.save writes");
  losses("--checkpoint run.npz");
  refused("--init run.npz", "is a checkpoint, not weights");
}

TEST_CASE_FIXTURE(WeightFiles, "a state_dict as DDP gives it") {
  const Arrays wanted = weights("--seed 5");
  Arrays state{{"module.bn1.num_batches_tracked", scalar<std::int64_t>(3)}};
  for (const auto& [name, array] : wanted) state["module." + name] = array.astype(DType::f64);
  CHECK(same_arrays(weights(init(state)), wanted));
  state["fc1.bias"] = wanted.at("fc1.bias");
  refused(init(state), "fc1.bias twice");
}

TEST_CASE_FIXTURE(WeightFiles, "weights by position, where a square matrix follows the others") {
  const std::string model = "--model custom_mlp:5,8,0,0 ";  // So arr_10 must come after arr_9.
  const std::vector<std::string> layers{"fc1", "fc2", "fc3", "fc4", "fc5", "fc6"};
  const Arrays wanted = weights(model + "--seed 5");
  for (const auto convert : {as_in_lasagne, as_in_pytorch}) {
    CHECK(same_arrays(weights(model + init(by_position(wanted, layers, convert))), wanted));
  }
  Arrays arrays = by_position(wanted, layers, as_in_lasagne);
  refused(init(arrays), "it has 12 arrays by position, but the model has 2");
  arrays["arr_10"] = wanted.at("fc6.weight");
  refused(model + init(arrays), "arr_0 is [inputs, outputs], as in Lasagne, but arr_10 is not");
  arrays["arr_1"] = zeros<float>({9});
  refused(model + init(arrays), "arr_1 is f32[9], but the tensor in that position is fc1.bias");
}

TEST_CASE_FIXTURE(WeightFiles, "Lasagne's filters are flipped") {
  save_npz(folder / "data.npz", {{"x", pattern({40, 1, 16, 16}, 1)}, {"y", y}});
  const std::string model = "--model lasagne_cnn ";
  const Arrays wanted = weights(model + "--seed 5");
  for (const auto convert : {as_in_lasagne, as_in_pytorch}) {
    const Arrays arrays = by_position(wanted, {"conv1", "conv2", "fc1", "fc2"}, convert);
    CHECK(same_arrays(weights(model + init(arrays)), wanted));
  }
}

TEST_CASE_FIXTURE(WeightFiles, "square matrices by position need their layout to be named") {
  const Array matrix = random_array({3, 3}, 1, DType::f32);
  save_npz(folder / "data.npz", {{"x", random_array({40, 3}, 2, DType::f32)}, {"y", y}});
  const std::string given = init({{"arr_0", matrix}, {"arr_1", zeros<float>({3})}});
  refused(given, "--init-layout");
  CHECK(same(weights(given + "--init-layout pytorch").at("fc1.weight"), matrix));
  CHECK(same(weights(given + "--init-layout lasagne").at("fc1.weight"), permuted(matrix, {1, 0})));

  save_npz(folder / "data.npz", {{"x", x}, {"y", y}});
  refused(init({{"arr_0", zeros<float>({3, 16})}, {"arr_1", zeros<float>({3})}}) +
              "--init-layout lasagne",
          "contradicts");
}
