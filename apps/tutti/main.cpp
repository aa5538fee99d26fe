#include <exception>
#include <iostream>

#include "options.hpp"
#include "report.hpp"
#include "signals.hpp"
#include "text.hpp"
#include "train.hpp"

int main(int argc, char** argv) {
  using namespace tutti::app;
  try {
    const auto command = parse_command_line(argc, argv);
    if (const auto* exit = std::get_if<Exit>(&command)) return exit->status;
    const auto& options = std::get<TrainOptions>(command);
    const Report report = train(options);
    if (!(std::cout << (options.json ? as_json(report) : as_table(report)) << std::flush)) {
      fail("cannot write the report to standard output");
    }
    return 0;
  } catch (const Interrupted& interrupted) {
    end_by(interrupted.signal);
  } catch (const std::exception& error) {
    std::cerr << "tutti: " << error.what() << '\n';
    return 1;
  }
}
