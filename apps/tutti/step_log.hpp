// --log: a CSV file with a line for each step.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>

namespace tutti::app {

class StepLog {
 public:
  // A resumed run keeps the lines of the steps before `first_step`, and drops those that it redoes.
  StepLog(std::filesystem::path path, std::int64_t first_step);
  ~StepLog() { flush(); }

  // Steps and epochs count from 1.
  void add(std::int64_t step, std::int64_t epoch, double loss, double rate, double seconds);
  // Writes the pending lines. If that fails, the log ends at its last whole line, with a message,
  // and training goes on.
  void flush();
  bool is_whole() const { return out_.is_open(); }

 private:
  // A spreadsheet may have saved the file in its own style, which the new lines then follow.
  struct Dialect {
    char separator = ',';
    char decimal_point = '.';
    std::string line_end = "\n";
  };

  void keep_lines_before(std::int64_t first_step);

  std::filesystem::path path_;
  Dialect dialect_;
  std::ofstream out_;
  std::uintmax_t size_ = 0;  // The bytes that are known to be in the file.
  std::string pending_;
};

}  // namespace tutti::app
