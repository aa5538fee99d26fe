#include "datasets.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "text.hpp"
#include "tutti/io.hpp"

namespace tutti::app {
namespace {

namespace fs = std::filesystem;

// An array, and what messages call it.
struct Source {
  std::string name;
  Array array;
};

Array checked_samples(const Source& source) {
  const Array& x = source.array;
  if (x.shape().size() < 2 || x.size() == 0) {
    fail(source.name, " is ", describe(x), ", but samples need two or more axes, none empty");
  }
  if (x.dtype() == DType::f64) return x.astype(DType::f32);
  if (x.dtype() != DType::u8 && x.dtype() != DType::f32) {
    fail(source.name, " is ", describe(x), "; save samples as uint8 (pixels) or as float32");
  }
  return x;
}

Array checked_labels(const Source& source, std::int64_t classes) {
  const Array& y = source.array;
  if (y.shape() != Shape{y.size()} && y.shape() != Shape{y.size(), 1}) {
    fail(source.name, " is ", describe(y), ", but labels need one class number a row");
  }
  const auto labels = y.astype(DType::f64).values<double>();
  for (std::size_t row = 0; row < labels.size(); ++row) {
    const double label = labels[row];
    if (label < 0 || label >= static_cast<double>(classes) || label != std::floor(label)) {
      fail(source.name, " has the label ", label, " in row ", row,
           ", but labels are whole numbers from 0 to ", classes - 1);
    }
  }
  return y.astype(DType::i64).reshape({y.size()});
}

Split share(Team& team, const Source& samples, const Source& labels, std::int64_t classes) {
  const Array x = checked_samples(samples);
  const Array y = checked_labels(labels, classes);
  if (x.shape()[0] != y.size()) {
    fail(samples.name, " has ", x.shape()[0], " rows, but ", labels.name, " has ", y.size());
  }
  return {team.data(x), team.data(y)};
}

Source read_idx(const TrainOptions& options, const std::string& file) {
  const fs::path folder = options.data_dir.value_or("/usr/share/datasets/" + options.dataset);
  for (const fs::path& path : {folder / file, folder / (file + ".gz")}) {
    if (fs::exists(path)) return {path.string(), load_idx(path)};
  }
  const bool packaged = !options.data_dir && options.dataset == "fashion-mnist";
  fail("cannot find ", file, " or ", file, ".gz in ", folder.string(), "; ",
       packaged ? "install Debian's dataset-fashion-mnist, or " : "",
       "give the folder that has it with --data-dir");
}

Dataset load_mnist(Team& team, const TrainOptions& options) {
  constexpr std::int64_t classes = 10;
  const auto load = [&](const std::string& part) {
    Source images = read_idx(options, part + "-images-idx3-ubyte");
    const Shape shape = images.array.shape();
    if (images.array.dtype() != DType::u8 || shape.size() != 3) {
      fail(images.name, " is ", describe(images.array), ", not images: u8[rows, height, width]");
    }
    images.array = images.array.reshape({shape[0], 1, shape[1], shape[2]});
    return share(team, images, read_idx(options, part + "-labels-idx1-ubyte"), classes);
  };
  return {load("train"), options.validate ? std::optional(load("t10k")) : std::nullopt, classes};
}

Dataset load_archive(Team& team, const TrainOptions& options) {
  if (options.data_dir) fail("--data-dir is for named data sets; give --dataset the whole path");
  const auto arrays = load_npz(options.dataset);
  const auto member = [&](const std::string& key) {
    if (!arrays.contains(key)) {
      fail(options.dataset, " has no array named ", key, " (it has: ", names_in(arrays),
           "); save x and y, and for a test set x_test and y_test");
    }
    return Source{text(options.dataset, ": ", key), arrays.at(key)};
  };
  const auto load = [&](const std::string& suffix) {
    constexpr std::int64_t most_classes = 1 << 24;
    const Source samples = member("x" + suffix);
    return share(team, samples, member("y" + suffix), most_classes);
  };
  const Split train = load("");
  Dataset data{train, {}, std::ranges::max(train.y.values<std::int64_t>()) + 1};
  if (options.validate) {
    data.test = arrays.contains("x_test") || arrays.contains("y_test") ? load("_test") : train;
  }
  return data;
}

using Loader = Dataset (*)(Team&, const TrainOptions&);
const std::map<std::string, Loader> named{{"fashion-mnist", load_mnist}, {"mnist", load_mnist}};

Loader find_loader(const std::string& name) {
  if (name.ends_with(".npz")) return load_archive;
  if (!named.contains(name)) fail("unknown data set '", name, "'; choose from ", dataset_names());
  return named.at(name);
}

}  // namespace

Dataset load_dataset(Team& team, const TrainOptions& options) {
  Dataset data = find_loader(options.dataset)(team, options);
  const Array& x = data.train.x;
  if (data.test && (data.test->x.dtype() != x.dtype() ||
                    data.test->x.slice(0, 1).shape() != x.slice(0, 1).shape())) {
    fail(options.dataset, ": the training samples are ", describe(x), ", but the test samples are ",
         describe(data.test->x), "; only their number may differ");
  }
  return data;
}

std::string dataset_names() { return names_in(named) + ", FILE.npz"; }

}  // namespace tutti::app
