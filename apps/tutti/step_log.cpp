#include "step_log.hpp"

#include <cstdlib>
#include <cstring>

#include "text.hpp"

namespace tutti::app {
namespace {

constexpr std::string_view header = "step,epoch,loss,learning_rate,seconds";

std::uintmax_t bytes_to_keep(const std::filesystem::path& path, std::int64_t first_step) {
  std::ifstream in(path);
  std::string line;
  if (first_step == 0 || !std::getline(in, line) || line != header || in.eof()) return 0;
  std::uintmax_t bytes = line.size() + 1;
  // A last line without its newline was cut short by a kill.
  while (std::getline(in, line) && !in.eof() && std::atoll(line.c_str()) <= first_step)
    bytes += line.size() + 1;
  return bytes;
}

}  // namespace

StepLog::StepLog(std::filesystem::path path, std::int64_t first_step) : path_(std::move(path)) {
  const std::uintmax_t kept = bytes_to_keep(path_, first_step);
  if (kept > 0) std::filesystem::resize_file(path_, kept);
  out_.open(path_, kept > 0 ? std::ios::app : std::ios::trunc);
  out_.precision(9);
  if (kept == 0) out_ << header << '\n';
  flush();
}

void StepLog::add(std::int64_t step, std::int64_t epoch, double loss, double rate, double seconds) {
  out_ << step << ',' << epoch << ',' << loss << ',' << rate << ',' << seconds << '\n';
}

void StepLog::flush() {
  if (!out_.flush()) fail("cannot write ", path_.string(), ": ", std::strerror(errno));
}

}  // namespace tutti::app
