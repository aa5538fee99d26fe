// A user's own data: an npz archive, or npy files, which are mapped.
#include <algorithm>
#include <vector>

#include "data/loaders.hpp"
#include "data/source.hpp"
#include "outputs.hpp"
#include "text.hpp"
#include "tutti/io.hpp"

namespace tutti::app {
namespace {

constexpr std::int64_t most_classes = 1 << 24;

// The names that one array goes by, in lower case: ours, Keras's and MedMNIST's.
using Names = std::vector<std::string>;
const Names train_samples{"x", "x_train", "train_images"};
const Names train_labels{"y", "y_train", "train_labels"};
// The rows that are held out: a test set or, failing that, a validation set.
struct HeldOut {
  Names samples, labels;
};
const HeldOut held_out[] = {
    {{"x_test", "test_images"}, {"y_test", "test_labels"}},
    {{"x_val", "x_valid", "val_images"}, {"y_val", "y_valid", "val_labels"}}};

const Names layout_flag{"channels_last"};

bool is_among(const std::string& name, const Names& names) {
  return std::ranges::count(names, detail::lower_case(name)) != 0;
}

// Whether the run only applies given weights. It then needs no training rows.
bool only_applies(const TrainOptions& options) {
  return options.init && !options.takes_steps() && !options.checkpoint && wants_test(options);
}

bool is_used(const std::string& name, const TrainOptions& options) {
  const auto is_among_any = [&](Names HeldOut::* part) {
    return std::ranges::any_of(held_out,
                               [&](const HeldOut& set) { return is_among(name, set.*part); });
  };
  if (is_among(name, train_labels) || is_among_any(&HeldOut::labels))
    return options.validate || !only_applies(options);
  return is_among(name, train_samples) || is_among(name, layout_flag) ||
         is_among_any(&HeldOut::samples);
}

class Archive {
 public:
  explicit Archive(const TrainOptions& options) : path_(options.dataset), tokens_(options.tokens) {
    const auto is_wanted = [&](const std::string& name) {
      all_names_.push_back(name);
      return is_used(name, options);
    };
    const auto add = [&](const std::string& name, const std::filesystem::path& file) {
      if (!is_wanted(name)) return;
      check_no_output_is(file, options);
      arrays_[name] = map_npy(file);
      files_[name] = file.string();
    };
    if (std::error_code unknown; std::filesystem::is_directory(path_, unknown)) {
      for (const auto& entry : std::filesystem::directory_iterator(path_)) {
        if (detail::has_extension(entry.path(), ".npy")) add(entry.path().stem(), entry.path());
      }
      std::ranges::sort(all_names_);
    } else if (detail::has_extension(path_, ".npy")) {
      if (!options.labels && (options.takes_steps() || options.validate))
        fail(path_, " holds only samples; give their labels by --labels FILE.npy");
      add("x", path_);
      if (options.labels) add("y", *options.labels);
    } else {
      arrays_ = load_npz_if(path_, is_wanted);
    }
  }

  bool has(const Names& names) const { return find(names).has_value(); }

  Source samples(const Names& names) const {
    const Source source = member(names);
    return {source.name, tokens_ ? as_tokens(source) : as_features(source, channels_last())};
  }

  Labels labels(const Names& names) const { return as_labels(member(names), most_classes); }

 private:
  std::optional<std::string> find(const Names& names) const {
    std::optional<std::string> found;
    for (const auto& [key, array] : arrays_) {
      if (!is_among(key, names)) continue;
      if (found) fail(path_, " has both ", *found, " and ", key, "; save only the one to be used");
      found = key;
    }
    return found;
  }

  Source member(const Names& names) const {
    const auto key = find(names);
    if (!key) {
      fail(path_, " has no array named ", names[0], " (it has: ", join_strings(all_names_, ", "),
           "); save the samples as x, any labels as y, and a test set as x_test and y_test");
    }
    return {files_.contains(*key) ? files_.at(*key) : cat(path_, ": ", *key), arrays_.at(*key)};
  }

  std::optional<bool> channels_last() const {
    const auto key = find(layout_flag);
    if (!key) return std::nullopt;
    const Array& flag = arrays_.at(*key);
    if (flag.size() != 1) fail(path_, ": ", *key, " is ", describe(flag), "; save True or False");
    return flag.item<bool>();
  }

  std::string path_;
  bool tokens_;
  Names all_names_;
  std::map<std::string, std::string> files_;  // Of those that have one to themselves.
  std::map<std::string, Array> arrays_;       // Only the arrays that `is_used` accepts.
};

// With --init the weights decide the classes, so the test labels may add to those of `data`.
Split load_test(Team& team, const Archive& archive, const HeldOut& names, bool validate,
                const TrainOptions& options, Dataset& data) {
  const Source x = archive.samples(names.samples);
  if (!validate && !archive.has(names.labels))
    return {shared_or_mapped(team, x.array), team.data(DType::i64, {x.array.shape()[0]})};
  const Labels y = archive.labels(names.labels);
  if (y.classes > data.classes && !options.init) {
    fail(y.numbers.name, " has ", y.classes, " classes, but the training labels have ",
         data.classes,
         "; add training rows of the last class, or save y one-hot with a column for each class");
  }
  data.classes = std::max(data.classes, y.classes);
  return share(team, x, y);
}

void load_held_out(Team& team, const Archive& archive, const TrainOptions& options, Dataset& data) {
  for (const HeldOut& names : held_out) {
    if (!archive.has(names.samples) && !archive.has(names.labels)) continue;
    if (options.validate && &names == held_out && !archive.has(names.labels) &&
        archive.has(held_out[1].labels)) {
      if (options.predict) data.unlabelled = load_test(team, archive, names, false, options, data);
      continue;
    }
    data.test = load_test(team, archive, names, options.validate, options, data);
    return;
  }
}

}  // namespace

Dataset load_archive(Team& team, const TrainOptions& options) {
  if (options.data_dir) fail("--data-dir is for named data sets; give --dataset the whole path");
  const Archive archive(options);
  Dataset data{{}, {}, 1};
  if (only_applies(options)) {
    load_held_out(team, archive, options, data);
    if (!data.test)
      data.test =
          load_test(team, archive, {train_samples, train_labels}, options.validate, options, data);
    data.train = *data.test;
    return data;
  }
  const Source x = archive.samples(train_samples);
  const Labels y = archive.labels(train_labels);
  data = {share(team, x, y), {}, y.classes};
  if (wants_test(options)) load_held_out(team, archive, options, data);
  if (options.validate && !data.test) {
    fail(options.dataset, " has no rows held out for --validate, and the training rows would ",
         "flatter the model; save x_test and y_test, or x_val and y_val");
  }
  if (options.predict && !data.test) data.test = data.train;
  return data;
}

}  // namespace tutti::app
