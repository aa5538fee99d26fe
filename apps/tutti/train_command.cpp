// `tutti train`: its flags, and its report.
#include <iostream>
#include <memory>

#include "commands.hpp"
#include "datasets.hpp"
#include "models.hpp"
#include "train.hpp"

namespace tutti::app {
namespace {

void add_subject_flags(Flags& flags, TrainOptions& to) {
  flags.group("What to train");
  flags.word("--model", to.model, model_names()).required();
  flags.word("--dataset", to.dataset, dataset_names())
      .shows_default("fashion-mnist, or synthetic-tokens for seq_lstm");
  flags.path("--labels", "FILE.npy", to.labels, "Those of a data set that is one npy file");
  flags.path("--data-dir", "FOLDER", to.data_dir, "Default: /usr/share/datasets/DATASET");
  flags.path("--init", "FILE", to.init,
             "Start from these weights: .npz, .safetensors, or an index or folder of shards");
  add_layout_flag(flags, to.init_layout);
}

void add_expert_flags(Flags& flags, TrainOptions& to) {
  flags.group("Experts, for --model moe");
  flags.number("--experts", to.mixture.experts, 1, "How many there are")
      .shows_default(cat(to.mixture.experts));
  flags.number("--top-k", to.mixture.top_k, 1, "How many each row goes to")
      .shows_default(cat(to.mixture.top_k));
  flags.number("--aux-weight", to.aux_weight, 0.0, "Add X times the balancing loss");
  flags.number("--capacity-factor", to.mixture.capacity_factor, 1e-30,
               "Drop rows beyond X times an expert's even share");
}

// Returns PyTorch's default learning rate. The kinds of SGD get the 0.1 of PyTorch's examples
// instead, since their default of 0.001 barely trains.
double default_rate(const std::string& optimizer) {
  if (optimizer == "adam" || optimizer == "adamw") return 0.001;
  if (optimizer == "adamax") return 0.002;
  if (optimizer == "adagrad" || optimizer == "rmsprop") return 0.01;
  return optimizer == "adadelta" ? 1 : 0.1;
}

// The flags whose defaults depend on the optimizer.
struct Defaulted {
  std::optional<double> rate, weight_decay;
};

void add_method_flags(Flags& flags, TrainOptions& to, Defaulted& defaulted) {
  flags.group("How to train");
  flags
      .choice("--opt", to.optimizer,
              {{"sgd", nn::sgd()},
               {"momentum", nn::momentum()},
               {"nesterov", nn::nesterov()},
               {"adagrad", nn::adagrad()},
               {"adam", nn::adam()},
               {"adamw", nn::adamw()},
               {"adamax", nn::adamax()},
               {"adadelta", nn::adadelta()},
               {"rmsprop", nn::rmsprop()}},
              "The optimizer")
      .then([&to](const std::string& name) { to.optimizer_name = name; });
  flags.number("--learning-rate", defaulted.rate, 0.0, "The size of a step")
      .shows_default("0.1 for the three kinds of SGD, and else PyTorch's");
  const Flag gamma =
      flags.number("--gamma", to.gamma, 0.0, "Multiply the rate by X after each epoch");
  flags.on("--cosine", to.cosine, "Lower the rate to 0 along a cosine").excludes(gamma);
  flags.number("--rate-warmup", to.rate_warmup, 0, "Raise the rate from 0 over the first N steps");
  flags
      .number("--weight-decay", defaulted.weight_decay, 0.0,
              "Add X times each weight to its gradient, or for adamw to its step")
      .shows_default("0, or 0.01 for adamw");
  flags.number("--clip-norm", to.clip_norm, 1e-30,
               "Scale the gradients to a joint norm of at most X");
  flags.number("--batch-size", to.batch_size, 1, "Rows a step, over all workers")
      .shows_default(cat(to.batch_size));
  flags.number("--num-epochs", to.epochs, 0, "Passes over the data").shows_default(cat(to.epochs));
  flags.number("--steps", to.steps, 0, "Overrides --num-epochs");
  flags.number("--seed", to.team.seed, std::uint64_t{0}, "For the weights and the shuffle")
      .shows_default(cat(to.team.seed));
  flags.off("--no-shuffle", to.shuffle, "Take the rows in order");
  flags.off("--no-dropout", to.dropout, "Turn dropout off");
}

void add_trouble_flags(Flags& flags, TrainOptions& to) {
  flags.group("When things go wrong");
  const Flag checkpoint =
      flags.path("--checkpoint", "FILE", to.checkpoint,
                 "Save the run here after each epoch, and on Ctrl-C, SIGTERM or SIGUSR1");
  flags.number("--checkpoint-interval", to.checkpoint_interval, 0.0, "Also save it every X seconds")
      .shows_default(cat(to.checkpoint_interval))
      .needs(checkpoint);
  flags.on("--resume", to.resume, "Go on from the checkpoint, if there is one").needs(checkpoint);
  flags.number("--timeout", to.timeout, 0.001, "Give up a worker or a host after X seconds");
  flags.choice("--on-nan", to.skip_nan, {{"stop", false}, {"skip", true}},
               "For a step whose loss or gradient is not finite");
  flags.on("--repl", to.repl,
           "Open a prompt before the first step, on Ctrl-C, and when a step fails");
}

void add_parallelism_flags(Flags& flags, TrainOptions& to) {
  flags.group("Where to train");
  add_team_flags(flags, to.team);
  flags.choice(
      "--sync", to.sync,
      {{"global", nn::Sync::global}, {"average", nn::Sync::average}, {"local", nn::Sync::local}},
      "How workers agree on a step");
  flags.choice("--precision", to.precision, {{"f32", Precision::f32}, {"bf16", Precision::bf16}},
               "Of the operands of products; weights and sums stay f32");
  flags.on("--deterministic", to.team.deterministic, "On GPUs, the same bits on every run");
  flags.on("--allow-tf32", to.team.allow_tf32, "On GPUs, faster products with errors near 1e-3");
  flags.on("--compress-gradients", to.team.compress_gradients,
           "Send them between hosts in 16 bits");
  flags.number("--slices", to.slices, 1, "Run each share in N micro-batches, to save memory")
      .shows_default(cat(to.slices));
  flags
      .number("--stages", to.stages, 1,
              "Cut the model into a pipeline; the slices are its micro-batches")
      .shows_default(cat(to.stages));
}

void add_result_flags(Flags& flags, TrainOptions& to) {
  flags.group("Results");
  flags.on("--validate", to.validate, "Measure the accuracy on held-out rows at the end");
  flags.path("--save", "FILE", to.save, "Write the last weights here: .npz or .safetensors");
  const Flag predict =
      flags.path("--predict", "FILE.npy", to.predict, "Write the class of each test sample here");
  flags.on("--probabilities", to.probabilities, "Write those of all classes instead")
      .needs(predict);
  flags.path("--log", "FILE.csv", to.log, "Write a line for each step here");
  flags.number("--log-interval", to.log_interval, 1, "Print a line every N steps");
  flags.on("--timing", to.timing, "Report where the time went");
  add_trace_flags(flags, to.team);
  flags.on("--dry-run", to.dry_run, "Check everything, take one step, and write no file");
  flags.number("--warmup", to.warmup, 0, "First steps to leave out of samples_per_s")
      .shows_default(cat(to.warmup));
  flags.on("--json", to.json, "Print one line of JSON; progress goes to stderr");
}

int train_and_report(TrainOptions& options) {
  const Model model = find_model(options.model);
  if (model.has_experts && options.sync == nn::Sync::local)
    fail(
        "--sync local needs a copy of the model on each worker, but an expert has only one; use "
        "global or average");

  if (options.timeout) {
    const std::chrono::duration<double> limit(std::min(*options.timeout, 1e9));
    options.team.timeout = std::chrono::ceil<std::chrono::milliseconds>(limit);
  }
  const Report report = train(options);
  if (!silent && !report.stopped_after &&
      !(std::cout << (options.json ? as_json(report) : as_table(report)) << std::flush))
    fail("cannot write the report to standard output");
  return report.failed ? 1 : 0;
}

}  // namespace

Action train_command(Flags& flags) {
  const auto options = std::make_shared<TrainOptions>();
  const auto defaulted = std::make_shared<Defaulted>();
  add_subject_flags(flags, *options);
  add_expert_flags(flags, *options);
  add_method_flags(flags, *options, *defaulted);
  add_trouble_flags(flags, *options);
  add_parallelism_flags(flags, *options);
  add_result_flags(flags, *options);
  return [options, defaulted] {
    const std::string& optimizer = options->optimizer_name;
    options->learning_rate = defaulted->rate.value_or(default_rate(optimizer));
    options->weight_decay = defaulted->weight_decay.value_or(
        optimizer == "adamw" ? nn::AdamWOptions().weight_decay : 0);
    return train_and_report(*options);
  };
}

}  // namespace tutti::app
