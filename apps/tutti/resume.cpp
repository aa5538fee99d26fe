#include "resume.hpp"

#include <algorithm>
#include <charconv>
#include <iomanip>

#include "batches.hpp"
#include "hosts.hpp"
#include "text.hpp"
#include "weights.hpp"

namespace tutti::app {
namespace {

using Notes = std::map<std::string, std::string>;

constexpr const char* epoch_note = "steps in an epoch";

// With the step, these fix the rows of every batch, and the meaning of every variable.
Notes fixed_settings(const Dataset& data, const TrainOptions& options) {
  return {{"--model", options.model},
          {"--opt", options.optimizer_name},
          {"--batch-size", text(options.batch_size)},
          {"--seed", text(options.team.seed)},
          {"shuffling", options.shuffle ? "on" : "off"},
          {"the training data", describe(data.train.x)}};
}

// A run may well go on with other values of these, such as a lower rate after it diverged.
Notes schedule_settings(const TrainOptions& options) {
  const auto number = [](double value) { return text(std::setprecision(15), value); };
  Notes settings{{"--learning-rate", number(options.learning_rate)},
                 {"--gamma", number(options.gamma)},
                 {"--cosine", options.cosine ? "on" : "off"},
                 {"--rate-warmup", text(options.rate_warmup)},
                 {"--weight-decay", number(options.weight_decay)},
                 {"--clip-norm", options.clip_norm ? number(*options.clip_norm) : "off"},
                 {"dropout", options.dropout ? "on" : "off"}};
  if (!find_model(options.model).has_experts) return settings;
  const auto capacity = options.mixture.capacity_factor;
  settings.insert({{"--top-k", text(options.mixture.top_k)},
                   {"--aux-weight", number(options.aux_weight)},
                   {"--capacity-factor", capacity ? number(*capacity) : "off"}});
  return settings;
}

const std::string& note(const nn::Checkpoint& checkpoint, const std::string& key) {
  const auto found = checkpoint.notes.find(key);
  if (found == checkpoint.notes.end())
    fail("it was not written by tutti train: it does not record ", key);
  return found->second;
}

std::int64_t count(const nn::Checkpoint& checkpoint, const std::string& key) {
  const std::string& digits = note(checkpoint, key);
  std::int64_t value = -1;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc() || end != digits.data() + digits.size() || value < 0)
    fail("its count of ", key, " is damaged");
  return value;
}

// With local steps each worker's optimizer has a state of its own. Another number of workers start
// from their average, as the weights do after every step.
void average_copies(nn::Checkpoint& checkpoint, int workers) {
  std::size_t had = 0;
  for (auto& [name, copies] : checkpoint.variables) {
    if (copies.size() == 1 || std::ssize(copies) == workers) continue;
    had = copies.size();
    Array mean = zeros<double>(copies[0].shape());
    const auto totals = mean.values<double>();
    for (const Array& copy : copies) {
      if (copy.shape() != mean.shape()) fail("its copies of ", name, " differ in shape");
      std::ranges::transform(totals, copy.astype(DType::f64).values<double>(), totals.begin(),
                             std::plus());
    }
    for (double& total : totals) total /= static_cast<double>(had);
    copies = {mean.astype(copies[0].dtype())};
  }
  if (had > 0)
    warn("the states of the checkpoint's ", had, " workers differ, so each now gets their average");
}

// The step at which the run goes on. A checkpoint that does not say how long an epoch was has
// epochs of whole batches.
std::int64_t next_step(const nn::Checkpoint& checkpoint, const Dataset& data,
                       const TrainOptions& options) {
  const std::int64_t steps = count(checkpoint, "steps");
  const std::int64_t whole_batches = data.train.size() / options.batch_size;
  if (checkpoint.notes.contains(epoch_note) || whole_batches == 0) return steps;
  const Batches batches(data.train.size(), options);
  return steps / whole_batches * batches.per_epoch() + steps % whole_batches;
}

}  // namespace

nn::Checkpoint capture_run(Trainer& trainer, const std::vector<Shared>& variables,
                           const TrainOptions& options) {
  nn::Checkpoint checkpoint;
  trainer.surviving([&] { checkpoint = nn::capture(trainer.team(), variables); });
  // With local steps, each worker's optimizer has a state of its own.
  for (const Shared& variable :
       options.sync == nn::Sync::local ? trainer.net().variables() : variables) {
    if (checkpoint.variables.at(variable.name()).size() == 1) continue;
    warn("warning: the workers' copies of ", variable.name(),
         " should be equal, but have drifted apart");
    break;
  }
  return checkpoint;
}

void save_run(Trainer& trainer, const Dataset& data, const TrainOptions& options,
              std::int64_t steps) {
  nn::Checkpoint checkpoint = capture_run(trainer, trainer.variables(), options);
  for (const auto& [name, copies] : checkpoint.variables) {
    for (const Array& copy : copies)
      require_finite(
          {{name, copy}},
          "training diverged, so the checkpoint was left as it was; lower --learning-rate");
  }
  checkpoint.notes = fixed_settings(data, options);
  checkpoint.notes.merge(schedule_settings(options));
  checkpoint.notes["steps"] = text(steps);
  checkpoint.notes[epoch_note] = text(Batches(data.train.size(), options).per_epoch());
  checkpoint.notes["calls"] = text(trainer.step_function().finished_calls());
  if (trainer.team().host() == 0) nn::save_checkpoint(*options.checkpoint, checkpoint);
}

std::int64_t resume_run(Trainer& trainer, const Dataset& data, const TrainOptions& options) {
  const std::string path = options.checkpoint->string();
  const bool exists = std::filesystem::exists(path);
  if (const auto seen = from_each_host(trainer.team(), exists);
      std::ranges::count(seen, exists) != std::ssize(seen)) {
    fail("host ", std::ranges::find(seen, true) - seen.begin(), " has ", path, " but host ",
         std::ranges::find(seen, false) - seen.begin(),
         " does not; put it on a shared file system, or copy it to every host");
  }
  if (!exists) {
    warn("there is no ", path, " yet, so the run starts from the beginning");
    return 0;
  }
  nn::Checkpoint checkpoint = nn::load_checkpoint(path);
  try {
    for (const auto& [key, value] : fixed_settings(data, options)) {
      if (note(checkpoint, key) != value)
        fail("it was made with ", key, ' ', note(checkpoint, key), ", not ", value);
    }
    average_copies(checkpoint, trainer.team().size());
    trainer.surviving([&] { nn::restore(trainer.team(), trainer.variables(), checkpoint); });
    trainer.step_function().set_finished_calls(count(checkpoint, "calls"));
    for (const auto& [key, value] : schedule_settings(options)) {
      if (note(checkpoint, key) != value)
        warn(key, " changes from ", note(checkpoint, key), " to ", value);
    }
    return next_step(checkpoint, data, options);
  } catch (const Error& error) {
    fail("cannot resume from ", path, ": ", error.what());
  }
}

}  // namespace tutti::app
