#include "options.hpp"

#include <CLI/CLI.hpp>
#include <charconv>
#include <limits>

#include "datasets.hpp"
#include "models.hpp"
#include "text.hpp"

namespace tutti::app {
namespace {

constexpr int usage_error = 2;

// A decimal number. CLI11's own reading takes 010 for 8, lets NaN through, and saturates.
template <class T, class Target>
CLI::Option* add_number(CLI::App& app, const std::string& flag, Target& target, T lowest,
                        const std::string& help) {
  const auto read = [&target, flag, lowest](const std::string& word) {
    constexpr T highest = std::numeric_limits<T>::max();
    T value{};
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
    if (error != std::errc() || end != word.data() + word.size() ||
        !(value >= lowest && value <= highest)) {
      const std::string wanted = std::is_integral_v<T>
                                     ? text("a whole number from ", lowest, " to ", highest)
                                     : text("a finite number of at least ", lowest);
      throw CLI::ValidationError(flag, text("'", word, "' is not ", wanted));
    }
    target = value;
  };
  return app.add_option_function<std::string>(flag, read, help)
      ->type_name(std::is_integral_v<T> ? "N" : "X");
}

// One of a list of names, of which the first is the default.
template <class T>
CLI::Option* add_choice(CLI::App& app, const std::string& flag, T& target,
                        const std::vector<std::pair<std::string, T>>& choices,
                        const std::string& help) {
  target = choices.front().second;
  const auto read = [&target, flag, choices](const std::string& word) {
    const auto found = std::ranges::find(choices, word, &std::pair<std::string, T>::first);
    if (found == choices.end()) {
      throw CLI::ValidationError(flag, text("'", word, "' is not one of ", names_in(choices)));
    }
    target = found->second;
  };
  return app.add_option_function<std::string>(flag, read, help + ": " + names_in(choices))
      ->type_name("NAME")
      ->default_str(choices.front().first);
}

CLI::Option* add_path(CLI::App& app, const std::string& flag,
                      std::optional<std::filesystem::path>& target, const std::string& help) {
  const auto read = [&target, flag](const std::string& word) {
    if (word.empty()) throw CLI::ValidationError(flag, "the path is empty");
    target = word;
  };
  return app.add_option_function<std::string>(flag, read, help);
}

void add_train(CLI::App& app, TrainOptions& to) {
  CLI::App& train = *app.add_subcommand("train", "Train a model on every device");

  train.option_defaults()->group("What to train");
  train.add_option("--model", to.model, model_names())->required()->type_name("NAME");
  train.add_option("--dataset", to.dataset, dataset_names())
      ->type_name("NAME")
      ->default_str("fashion-mnist, or synthetic-tokens for seq_lstm");
  add_path(train, "--data-dir", to.data_dir, "Default: /usr/share/datasets/DATASET")
      ->type_name("FOLDER");
  add_path(train, "--init", to.init, "Start from these weights: .npz or .safetensors")
      ->type_name("FILE");

  train.option_defaults()->group("How to train");
  add_choice(train, "--opt", to.optimizer,
             {{"sgd", nn::sgd()},
              {"momentum", nn::momentum()},
              {"nesterov", nn::nesterov()},
              {"adagrad", nn::adagrad()},
              {"adam", nn::adam()},
              {"adadelta", nn::adadelta()},
              {"rmsprop", nn::rmsprop()}},
             "The optimizer")
      ->each([&to](const std::string& name) { to.optimizer_name = name; });
  add_number(train, "--learning-rate", to.learning_rate, 0.0, "The size of a step")
      ->default_str(text(to.learning_rate));
  auto* gamma =
      add_number(train, "--gamma", to.gamma, 0.0, "Multiply the rate by X after each epoch");
  train.add_flag("--cosine", to.cosine, "Lower the rate to 0 along a cosine")->excludes(gamma);
  add_number(train, "--rate-warmup", to.rate_warmup, 0,
             "Raise the rate from 0 over the first N steps");
  add_number(train, "--weight-decay", to.weight_decay, 0.0,
             "Add X times each weight to its gradient");
  add_number(train, "--clip-norm", to.clip_norm, 1e-30,
             "Scale the gradients to a joint norm of at most X");
  add_number(train, "--batch-size", to.batch_size, 1, "Rows a step, over all workers")
      ->default_str(text(to.batch_size));
  add_number(train, "--num-epochs", to.epochs, 0, "Passes over the data")
      ->default_str(text(to.epochs));
  add_number(train, "--steps", to.steps, 0, "Overrides --num-epochs");
  add_number(train, "--seed", to.team.seed, std::uint64_t{0}, "For the weights and the shuffle")
      ->default_str(text(to.team.seed));
  train.add_flag_callback("--no-shuffle", [&to] { to.shuffle = false; }, "Take the rows in order");
  train.add_flag_callback("--no-dropout", [&to] { to.dropout = false; }, "Turn dropout off");

  train.option_defaults()->group("When things go wrong");
  auto* checkpoint = add_path(train, "--checkpoint", to.checkpoint,
                              "Save the run here after each epoch, and on Ctrl-C or SIGTERM")
                         ->type_name("FILE");
  train.add_flag("--resume", to.resume, "Go on from the checkpoint, if there is one")
      ->needs(checkpoint);
  add_choice(train, "--on-nan", to.skip_nan, {{"stop", false}, {"skip", true}},
             "For a step whose loss or gradient is not finite");

  train.option_defaults()->group("Where to train");
  add_number(train, "--workers", to.team.workers, 1, "Default: one a GPU, else one a core");
  add_choice(
      train, "--device", to.team.device,
      {{"automatic", DeviceKind::automatic}, {"cpu", DeviceKind::cpu}, {"cuda", DeviceKind::cuda}},
      "The kind of device");
  add_choice(
      train, "--sync", to.sync,
      {{"global", nn::Sync::global}, {"average", nn::Sync::average}, {"local", nn::Sync::local}},
      "How workers agree on a step");
  add_number(train, "--slices", to.slices, 1, "Run each share in N pieces, to save memory")
      ->default_str(text(to.slices));

  train.option_defaults()->group("Results");
  train.add_flag("--validate", to.validate, "Measure the test accuracy after the last step");
  add_path(train, "--save", to.save, "Write the last weights here: .npz or .safetensors")
      ->type_name("FILE");
  add_path(train, "--predict", to.predict, "Write the class of each test sample here")
      ->type_name("FILE.npy");
  add_path(train, "--log", to.log, "Write a line for each step here")->type_name("FILE.csv");
  add_number(train, "--log-interval", to.log_interval, 1, "Print a line every N steps");
  train.add_flag("--timing", to.timing, "Report where the time went");
  train.add_flag("--dry-run", to.dry_run, "Check everything, take one step, and write no file");
  add_number(train, "--warmup", to.warmup, 0, "First steps to leave out of samples_per_s")
      ->default_str(text(to.warmup));
  train.add_flag("--json", to.json, "Print one line of JSON; progress goes to stderr");
}

}  // namespace

std::variant<Exit, TrainOptions> parse_command_line(int argc, const char* const* argv) {
  CLI::App app("Runs what was written for one device on every GPU or core.", "tutti");
  app.set_version_flag("--version", "tutti " TUTTI_VERSION);
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  TrainOptions train;
  add_train(app, train);
  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A command, such as train,");
  } catch (const CLI::Success& request) {
    return Exit{app.exit(request)};
  } catch (const CLI::ParseError& error) {
    std::cerr << "tutti: " << error.what() << "; see tutti "
              << (app.get_subcommands().empty() ? "" : "train ") << "--help\n";
    return Exit{usage_error};
  }
  train.tokens = find_model(train.model).takes_tokens;
  if (train.dataset.empty()) train.dataset = train.tokens ? "synthetic-tokens" : "fashion-mnist";
  return train;
}

}  // namespace tutti::app
