#include "resume.hpp"

#include <algorithm>
#include <iomanip>

#include "batches.hpp"
#include "hosts.hpp"
#include "outputs.hpp"
#include "text.hpp"
#include "weights.hpp"

namespace tutti::app {
namespace {

constexpr const char* epoch_note = "steps in an epoch";
constexpr const char* cosine_note = "the length of the --cosine schedule";
constexpr const char* rate_note = "the rate set at the prompt";

// The settings that may not change on resuming. They decide the rows of each step's batch, and the
// meaning of every variable.
Notes fixed_settings(const Dataset& data, const TrainOptions& options) {
  return {{"--model", options.model},
          {"--opt", options.optimizer_name},
          {"--batch-size", cat(options.batch_size)},
          {"--seed", cat(options.team.seed)},
          {"shuffling", options.shuffle ? "on" : "off"},
          {"the training data", describe(data.train.x)}};
}

std::string number(double value) { return cat(std::setprecision(15), value); }
const char* on_or_off(bool on) { return on ? "on" : "off"; }

// The settings of the learning rate. They may change, say to a lower rate after a run diverged, and
// a change ends any rate that was set at the prompt.
Notes schedule_settings(const TrainOptions& options) {
  return {{"--learning-rate", number(options.learning_rate)},
          {"--gamma", number(options.gamma)},
          {"--cosine", on_or_off(options.cosine)},
          {"--rate-warmup", cat(options.rate_warmup)}};
}

// All the other settings that affect a run beyond rounding. They may change, with a notice. An
// empty value marks one that has no effect on this run.
Notes other_settings(const Team& team, const Dataset& data, const TrainOptions& options) {
  constexpr const char* syncs[] = {"global", "average", "local"};
  const auto if_it_matters = [](bool matters, const auto& value) {
    return matters ? cat(value) : "";
  };
  const bool by_micro_batches = options.sync != nn::Sync::global;
  Notes settings{
      {"--weight-decay", number(options.weight_decay)},
      {"--clip-norm", options.clip_norm ? number(*options.clip_norm) : "off"},
      {"dropout", on_or_off(options.dropout)},
      {"--on-nan", options.skip_nan ? "skip" : "stop"},
      {"--sync", syncs[static_cast<int>(options.sync)]},
      {"--slices", if_it_matters(by_micro_batches, options.slices)},
      {"the number of workers that share the rows",
       if_it_matters(by_micro_batches, team.size() / options.stages)},
      {"--precision", options.precision == Precision::bf16 ? "bf16" : "f32"},
      {"--allow-tf32", on_or_off(options.team.allow_tf32 && team.device() == DeviceKind::cuda)},
      {"--compress-gradients", on_or_off(options.team.compress_gradients && team.hosts() > 1)},
      {"the checksum of the training data", checksum(data.train)}};
  // A run that only evaluates takes no batch.
  if (options.cosine && options.takes_steps()) {
    settings[cosine_note] = cat(planned_steps(batches_of(data.train, options), options), " steps");
  }
  if (!find_model(options.model).has_experts) return settings;
  const auto capacity = options.mixture.capacity_factor;
  settings.insert({{"--top-k", cat(options.mixture.top_k)},
                   {"--aux-weight", number(options.aux_weight)},
                   {"--capacity-factor", capacity ? number(*capacity) : "off"}});
  return settings;
}

// Announces each setting that differs from the checkpoint's, and returns whether any does. A
// setting that the checkpoint does not record is passed over.
bool tell_of_changes(const nn::Checkpoint& checkpoint, const Notes& settings) {
  bool changed = false;
  for (const auto& [key, value] : settings) {
    const auto old = checkpoint.notes.find(key);
    if (old == checkpoint.notes.end() || old->second == value || old->second.empty() ||
        value.empty())
      continue;
    warn(key, " changes from ", old->second, " to ", value);
    changed = true;
  }
  return changed;
}

const std::string& note(const nn::Checkpoint& checkpoint, const std::string& key) {
  const auto found = checkpoint.notes.find(key);
  if (found == checkpoint.notes.end())
    fail("it was not written by tutti train: it does not record ", key);
  return found->second;
}

template <class T>
T number_in(const nn::Checkpoint& checkpoint, const std::string& key) {
  const std::optional<T> value = parse_number<T>(note(checkpoint, key));
  if (!(value >= 0))
    fail(std::is_integral_v<T> ? "its count of " : "its note of ", key, " is damaged");
  return *value;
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

// Returns the step at which the run goes on. A checkpoint without `epoch_note` comes from a release
// whose epochs never had a short last batch, so its count of steps is converted.
std::int64_t next_step(const nn::Checkpoint& checkpoint, const Dataset& data,
                       const TrainOptions& options) {
  const std::int64_t steps = number_in<std::int64_t>(checkpoint, "steps");
  const std::int64_t whole_batches = data.train.size() / options.batch_size;
  if (checkpoint.notes.contains(epoch_note) || whole_batches == 0) return steps;
  const nn::Batches batches = batches_of(data.train, options);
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

Checkpoints::Checkpoints(Trainer& trainer, const Dataset& data, const TrainOptions& options)
    : trainer_(trainer),
      data_(data),
      options_(options),
      other_settings_(other_settings(trainer.team(), data, options)) {}

bool Checkpoints::save(const Position& position) const {
  nn::Checkpoint checkpoint = capture_run(trainer_, trainer_.variables(), options_);
  for (const auto& [name, copies] : checkpoint.variables) {
    for (const Array& copy : copies)
      require_finite(
          {{name, copy}},
          "training diverged, so the checkpoint was left as it was; lower --learning-rate");
  }
  Notes& notes = checkpoint.notes;
  for (const Notes& settings :
       {fixed_settings(data_, options_), schedule_settings(options_), other_settings_})
    notes.insert(settings.begin(), settings.end());
  notes["steps"] = cat(position.steps);
  notes[epoch_note] = cat(batches_of(data_.train, options_).per_epoch());
  notes["calls"] = cat(trainer_.step_function().finished_calls());
  if (position.chosen_rate) notes[rate_note] = cat(std::setprecision(17), *position.chosen_rate);
  return trainer_.team().host() != 0 ||
         try_to_write([&] { nn::save_checkpoint(*options_.checkpoint, checkpoint); });
}

Position Checkpoints::resume() const {
  const std::string path = options_.checkpoint->string();
  const bool exists = std::filesystem::exists(path);
  if (const auto seen = from_each_host(trainer_.team(), exists);
      std::ranges::count(seen, exists) != std::ssize(seen)) {
    fail("host ", std::ranges::find(seen, true) - seen.begin(), " has ", path, " but host ",
         std::ranges::find(seen, false) - seen.begin(),
         " does not; put it on a shared file system, or copy it to every host");
  }
  if (!exists) {
    warn("there is no ", path, " yet, so the run starts from the beginning");
    return {};
  }
  nn::Checkpoint checkpoint = nn::load_checkpoint(path);
  try {
    return restore(std::move(checkpoint));
  } catch (const Error& error) {
    fail("cannot resume from ", path, ": ", error.what());
  }
}

Position Checkpoints::restore(nn::Checkpoint checkpoint) const {
  for (const auto& [key, value] : fixed_settings(data_, options_)) {
    if (note(checkpoint, key) != value)
      fail("it was made with ", key, ' ', note(checkpoint, key), ", not ", value);
  }
  trainer_.surviving([&] {
    // The values are freed as they are restored, so a second try must read them again.
    nn::Checkpoint values{std::exchange(checkpoint.variables, {}), {}, checkpoint.repeats};
    if (values.variables.empty()) values = nn::load_checkpoint(*options_.checkpoint);
    average_copies(values, trainer_.team().size());
    nn::restore(trainer_.team(), trainer_.variables(), std::move(values));
  });
  trainer_.step_function().set_finished_calls(number_in<std::int64_t>(checkpoint, "calls"));
  const bool has_new_schedule = tell_of_changes(checkpoint, schedule_settings(options_));
  tell_of_changes(checkpoint, other_settings_);
  if (options_.cosine && !has_new_schedule && !checkpoint.notes.contains(cosine_note))
    warn(
        "the checkpoint does not record the length of its --cosine schedule; the rate follows "
        "today's");
  Position position{next_step(checkpoint, data_, options_)};
  if (!checkpoint.notes.contains(rate_note)) return position;
  const auto rate = number_in<double>(checkpoint, rate_note);
  warn(rate_note, ", ", rate,
       has_new_schedule ? ", gives way to the new schedule"
                        : ", stays in place of the schedule; another --learning-rate ends that");
  if (!has_new_schedule) position.chosen_rate = rate;
  return position;
}

}  // namespace tutti::app
