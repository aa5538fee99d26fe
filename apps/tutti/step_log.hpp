// --log: a CSV file with a line for each step.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>

namespace tutti::app {

class StepLog {
 public:
  // A resumed run keeps the lines of the steps before `first_step`, and drops those that it redoes.
  StepLog(std::filesystem::path path, std::int64_t first_step);

  // Steps and epochs count from 1.
  void add(std::int64_t step, std::int64_t epoch, double loss, double rate, double seconds);
  void flush();

 private:
  std::filesystem::path path_;
  std::ofstream out_;
};

}  // namespace tutti::app
