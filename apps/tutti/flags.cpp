#include "flags.hpp"

#include <CLI/CLI.hpp>
#include <iostream>
#include <map>

#include "completion/completion.hpp"

namespace tutti::app {

Flag Flag::required() const { return Flag(option_->required()); }

Flag Flag::shows_default(const std::string& value) const {
  return Flag(option_->default_str(value));
}

Flag Flag::needs(Flag other) const { return Flag(option_->needs(other.option_)); }

Flag Flag::excludes(Flag other) const { return Flag(option_->excludes(other.option_)); }

Flag Flag::then(const std::function<void(const std::string&)>& hook) const {
  return Flag(option_->each(hook));
}

void Flags::group(const std::string& title) { command_.option_defaults()->group(title); }

Flag Flags::value(const std::string& name, const std::string& kind, const std::string& help,
                  const std::function<void(const std::string&)>& read) {
  const auto checked = [name, read](const std::string& word) {
    try {
      read(word);
    } catch (const Error& error) {
      throw CLI::ValidationError(name, error.what());
    }
  };
  return Flag(command_.add_option_function<std::string>(name, checked, help)->type_name(kind));
}

Flag Flags::trigger(const std::string& name, const std::string& help,
                    const std::function<void()>& hook) {
  return Flag(command_.add_flag_callback(name, hook, help));
}

Flag Flags::on(const std::string& name, bool& target, const std::string& help) {
  return Flag(command_.add_flag(name, target, help));
}

Flag Flags::off(const std::string& name, bool& target, const std::string& help) {
  return trigger(name, help, [&target] { target = false; });
}

Flag Flags::word(const std::string& name, std::string& target, const std::string& help) {
  return value(name, "NAME", help, [&target](const std::string& word) { target = word; });
}

Flag Flags::path(const std::string& name, const std::string& kind,
                 std::optional<std::filesystem::path>& target, const std::string& help) {
  return value(name, kind, help, [&target](const std::string& word) {
    if (word.empty()) fail("the path is empty");
    target = word;
  });
}

int dispatch(std::span<const Subcommand> commands, int argc, const char* const* argv) {
  constexpr int usage_error = 2;
  CLI::App app("Runs what was written for one device on every GPU or core.", "tutti");
  app.set_version_flag("--version", "tutti " TUTTI_VERSION);
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.require_subcommand(0, 1);
  std::map<std::string, Action> actions;
  for (const Subcommand& command : commands) {
    Flags flags(*app.add_subcommand(command.name, command.summary));
    actions[command.name] = command.declare(flags);
  }
  if (argc > 1 && argv[1] == std::string_view("__complete")) {
    std::cout << completion::complete(app, {argv + 2, argv + argc});
    return 0;
  }
  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A command, such as train,");
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    warn(error.what(), "; see tutti ", chosen.empty() ? "" : chosen[0]->get_name() + ' ', "--help");
    return usage_error;
  }
  return actions.at(app.get_subcommands()[0]->get_name())();
}

}  // namespace tutti::app
