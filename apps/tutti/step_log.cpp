#include "step_log.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <iomanip>
#include <iterator>

#include "text.hpp"

namespace tutti::app {
namespace {

constexpr std::string_view header = "step,epoch,loss,learning_rate,seconds";

// Takes the first line off `text`, with its LF, CR LF or CR.
std::string_view take_line(std::string_view& text) {
  const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
  const std::string_view line =
      text.substr(0, end + (text.substr(end).starts_with("\r\n") ? 2 : 1));
  text.remove_prefix(line.size());
  return line;
}

// Returns the separator if the line starts with our columns. They may be quoted, and others may
// follow.
std::optional<char> separator_of_header(std::string line) {
  if (line.starts_with(detail::byte_order_mark)) line.erase(0, detail::byte_order_mark.size());
  std::erase_if(line, [](char c) { return c == '"' || c == ' '; });
  for (const char separator : {',', ';', '\t'}) {
    std::string spelled(header);
    std::ranges::replace(spelled, ',', separator);
    if (line.starts_with(spelled)) return separator;
  }
  return std::nullopt;
}

// Returns the step that a line starts with, or 0 for a line that the user has added.
std::int64_t step_of(std::string_view line, char separator) {
  line.remove_prefix(std::min(line.find_first_not_of("\" "), line.size()));
  std::int64_t step = 0;
  line.remove_prefix(std::from_chars(line.data(), line.data() + line.size(), step).ptr -
                     line.data());
  line.remove_prefix(std::min(line.find_first_not_of("\" "), line.size()));
  return line.empty() || line[0] == separator ? step : 0;
}

// Returns whether one of a step's five numbers has a comma in it.
bool has_decimal_comma(std::string_view line, char separator) {
  return separator != ',' && std::ranges::count(line.substr(0, line.find(',')), separator) < 5 &&
         line.find(',') != std::string_view::npos;
}

}  // namespace

StepLog::StepLog(std::filesystem::path path, std::int64_t first_step) : path_(std::move(path)) {
  if (first_step > 0) keep_lines_before(first_step);
  if (size_ == 0) pending_ = cat(header, '\n');
  out_.open(path_, size_ > 0 ? std::ios::app : std::ios::trunc);
  if (!out_) fail("cannot write ", path_.string(), ": ", std::strerror(errno));
  flush();
}

void StepLog::keep_lines_before(std::int64_t first_step) {
  std::ifstream in(path_);
  const std::string old(std::istreambuf_iterator<char>(in), {});
  if (header.starts_with(old)) return;  // There is no log, or a kill cut its header short.
  std::string_view rest = old;
  std::string kept(take_line(rest));
  const bool has_excels_hint = kept.find("sep=") <= detail::byte_order_mark.size() + 1;
  const std::string titles(has_excels_hint ? take_line(rest) : kept);
  if (has_excels_hint) kept += titles;
  const std::optional<char> separator = separator_of_header(titles);
  if (!separator) {
    fail("cannot go on with the log ", path_.string(), ": it ",
         detail::is_utf16(old) ? "is in UTF-16"
                               : cat("starts with \"", old.substr(0, 60), "\", not with ", header),
         "; save it as CSV in UTF-8 with those columns first, or give --log another file");
  }
  dialect_.separator = *separator;
  if (const std::size_t end = titles.find_first_of("\r\n"); end != std::string::npos)
    dialect_.line_end = titles.substr(end);
  while (!rest.empty()) {
    const std::string_view line = take_line(rest);
    // A kill may have cut the last line anywhere, and an editor may have taken its line end.
    const std::int64_t step = step_of(line, *separator);
    const bool is_cut = step > 0 && rest.empty() && std::ranges::count(line, *separator) < 4;
    if (!is_cut && step <= first_step) kept += line;
    if (step > 0 && has_decimal_comma(line, *separator)) dialect_.decimal_point = ',';
  }
  if (!kept.ends_with('\n') && !kept.ends_with('\r')) kept += dialect_.line_end;
  size_ = std::ranges::mismatch(kept, old).in1 - kept.begin();
  std::filesystem::resize_file(path_, size_);
  pending_ = kept.substr(size_);
}

void StepLog::add(std::int64_t step, std::int64_t epoch, double loss, double rate, double seconds) {
  const char gap = dialect_.separator;
  std::string line =
      cat(std::setprecision(9), step, gap, epoch, gap, loss, gap, rate, gap, seconds);
  std::ranges::replace(line, '.', dialect_.decimal_point);
  pending_ += line + dialect_.line_end;
  if (pending_.size() >= 8192) flush();
}

void StepLog::flush() {
  const std::string lines = std::exchange(pending_, "");
  if (!is_whole()) return;
  if (out_ << lines << std::flush) {
    size_ += lines.size();
    return;
  }
  warn("the log ends here, since writing ", path_.string(), " failed: ", std::strerror(errno));
  out_.close();
  std::error_code unknown;
  std::filesystem::resize_file(path_, size_, unknown);
}

}  // namespace tutti::app
