// Draws the bar, the lines and the loss curve of a training run.
#include "tutti/nn/batches.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <iomanip>
#include <numeric>

#include "core/message.hpp"

namespace tutti::detail {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

bool is_terminal(std::FILE* out) {
  // Open MPI gives each process a terminal, wherever its own output goes.
  if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr) return false;
  const char* kind = std::getenv("TERM");
  return isatty(fileno(out)) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

int columns(std::FILE* out) {
  winsize size{};
  return ioctl(fileno(out), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

bool would_block(std::FILE* out) {
  pollfd room{fileno(out), POLLOUT, 0};
  return poll(&room, 1, 0) <= 0;
}

// Formats a time as "4:07" or "1:04:07".
std::string clock_time(Seconds time) {
  const auto seconds = std::llround(time.count());
  const auto two = [](long long number) { return cat(number < 10 ? "0" : "", number); };
  if (seconds < 3600) return cat(seconds / 60, ':', two(seconds % 60));
  return cat(seconds / 3600, ':', two(seconds / 60 % 60), ':', two(seconds % 60));
}

std::string bar(double fraction, int width) {
  if (width < 5) return "";
  const auto filled = static_cast<std::size_t>(fraction * width);
  return cat('[', std::string(filled, '#'), std::string(width - filled, '.'), "] ");
}

// Plots the loss in a few lines that are at most `columns` wide. Each point is the mean of some
// steps. Returns nothing if there are too few steps or columns.
std::string loss_curve(std::vector<double> losses, int columns) {
  constexpr int height = 6;
  constexpr int label_width = 9;
  std::erase_if(losses, [](double loss) { return !std::isfinite(loss); });
  const std::int64_t steps = std::ssize(losses);
  const auto width = std::min<std::int64_t>({steps, 60, columns - label_width - 2});
  if (width < 8) return "";
  std::vector<double> points(width);
  for (std::int64_t i = 0; i < width; ++i) {
    const auto first = losses.begin() + i * steps / width;
    const auto last = losses.begin() + (i + 1) * steps / width;
    points[i] = std::accumulate(first, last, 0.0) / static_cast<double>(last - first);
  }
  const auto [low, high] = std::ranges::minmax(points);
  std::vector<std::string> lines(height, std::string(width, ' '));
  for (std::int64_t i = 0; i < width; ++i) {
    lines[high > low ? std::lround((high - points[i]) / (high - low) * (height - 1)) : 0][i] = '*';
  }
  std::string plot;
  for (int line = 0; line < height; ++line) {
    const std::string label =
        line % (height - 1) == 0 ? cat(std::setprecision(3), line == 0 ? high : low) : "";
    plot += cat(std::setw(label_width), label, " |", lines[line], '\n');
  }
  return plot;
}

}  // namespace

class ProgressDisplay {
 public:
  ProgressDisplay(const nn::Batches& batches, std::int64_t steps, nn::ProgressOptions options)
      : options_(std::move(options)),
        steps_(steps),
        per_epoch_(batches.per_epoch()),
        batch_rows_(batches.rows_before(1)),
        epoch_rows_(batches.rows_before(per_epoch_)),
        terminal_(options_.out != nullptr && is_terminal(options_.out)) {}

  void step_done(double loss);
  void show_curve(const std::vector<double>& losses) {
    if (terminal_) write(loss_curve(losses, columns(options_.out) - 1));
  }
  void write(const std::string& characters) const;

 private:
  std::string epoch_label() const;
  std::string figures(Clock::time_point now) const;
  void show_running(Clock::time_point now) const;

  nn::ProgressOptions options_;
  std::int64_t steps_, per_epoch_, batch_rows_, epoch_rows_;
  bool terminal_;
  std::int64_t done_ = options_.first_step;
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_ = start_;

  struct Epoch {
    Clock::time_point start;
    std::int64_t steps = 0, rows = 0, losses = 0;
    double total_loss = 0;
  } epoch_{start_};
};

void ProgressDisplay::step_done(double loss) {
  const Clock::time_point now = Clock::now();
  epoch_.rows += std::min(batch_rows_, epoch_rows_ - done_ % per_epoch_ * batch_rows_);
  steps_ = std::max(steps_, ++done_);
  ++epoch_.steps;
  if (std::isfinite(loss)) {
    ++epoch_.losses;
    epoch_.total_loss += loss;
  }
  if (options_.steps_per_line && done_ % *options_.steps_per_line == 0) {
    write(
        cat("step ", done_, '/', steps_, "  loss ", std::fixed, std::setprecision(4), loss, '\n'));
  }
  if (done_ % per_epoch_ == 0 || done_ == steps_) {
    write(cat(epoch_label(), figures(now), std::fixed, std::setprecision(1),
              Seconds(now - epoch_.start).count(), " s\n"));
    epoch_ = {now};
    shown_ = now;
  } else if (terminal_ ? epoch_.steps == 1 || now - shown_ >= 100ms
                       : !options_.steps_per_line && now - shown_ >= 10s) {
    show_running(now);
    shown_ = now;
  }
}

std::string ProgressDisplay::epoch_label() const {
  const auto epoch_of = [&](std::int64_t step) { return (step - 1) / per_epoch_ + 1; };
  return cat("epoch ", epoch_of(done_), '/', epoch_of(steps_), "  ");
}

std::string ProgressDisplay::figures(Clock::time_point now) const {
  const double speed = static_cast<double>(epoch_.rows) / Seconds(now - epoch_.start).count();
  return cat(std::fixed, std::setprecision(4), "loss ",
             epoch_.total_loss / static_cast<double>(epoch_.losses), "  ", std::setprecision(0),
             speed, " samples/s  ");
}

void ProgressDisplay::show_running(Clock::time_point now) const {
  const double fraction = static_cast<double>(done_) / static_cast<double>(steps_);
  const std::string head = epoch_label();
  const std::string tail =
      cat(std::setw(2), static_cast<int>(100 * fraction), "%  ", figures(now),
          clock_time(Seconds(now - start_) * (steps_ - done_) / (done_ - options_.first_step)),
          " left");
  if (!terminal_) return write(head + tail + '\n');
  // A line that reached the last column would wrap, and could not be erased.
  const int room = columns(options_.out) - 1;
  const int width = std::min(room - static_cast<int>(head.size() + tail.size()) - 3, 20);
  write((head + bar(fraction, width) + tail).substr(0, room));
}

void ProgressDisplay::write(const std::string& characters) const {
  if (options_.out == nullptr) return;
  constexpr const char* erase_line = "\r\033[K";
  const std::string all = (terminal_ ? erase_line : "") + characters;
  std::fflush(options_.out);
  // This bypasses stdio, which would wait for a stalled reader even after a signal to stop.
  for (std::string_view left = all; !left.empty();) {
    if (options_.is_stopping && options_.is_stopping() && would_block(options_.out)) return;
    const ssize_t wrote = ::write(fileno(options_.out), left.data(), left.size());
    if (wrote < 0 && errno != EINTR) return;
    left.remove_prefix(std::max<ssize_t>(wrote, 0));
  }
}

}  // namespace tutti::detail

namespace tutti::nn {

Progress::Progress(const Batches& batches, std::int64_t steps, ProgressOptions options) {
  if (options.first_step < 0 || options.steps_per_line.value_or(1) < 1)
    detail::fail("Progress needs a first_step of at least 0, and steps_per_line of at least 1");
  display_ = std::make_unique<detail::ProgressDisplay>(batches, steps, std::move(options));
}

Progress::~Progress() { erase(); }
void Progress::step_done(double loss) { display_->step_done(loss); }
void Progress::erase() { display_->write(""); }
void Progress::show_curve(const std::vector<double>& losses) { display_->show_curve(losses); }

}  // namespace tutti::nn
