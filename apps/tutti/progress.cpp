#include "progress.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iomanip>
#include <numeric>

#include "signals.hpp"
#include "text.hpp"

namespace tutti::app {
namespace {

using namespace std::chrono_literals;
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

// Returns whether a stop has been asked for, and a write would now block and so delay the save.
bool would_hold_up_a_stop(std::FILE* out) {
  pollfd room{fileno(out), POLLOUT, 0};
  return StopRequests::received() != 0 && poll(&room, 1, 0) <= 0;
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

Progress::Progress(std::FILE* out, Plan plan)
    : out_(out), plan_(plan), terminal_(is_terminal(out)) {}

Progress::~Progress() { write(""); }

void Progress::step_done(double loss) {
  const Clock::time_point now = Clock::now();
  ++done_;
  ++epoch_.steps;
  if (std::isfinite(loss)) {
    ++epoch_.losses;
    epoch_.total_loss += loss;
  }
  if (plan_.steps_per_line && done_ % *plan_.steps_per_line == 0) {
    write(cat("step ", done_, '/', plan_.steps, "  loss ", std::fixed, std::setprecision(4), loss,
              '\n'));
  }
  if (done_ % plan_.steps_per_epoch == 0 || done_ == plan_.steps) {
    write(cat(epoch_label(), figures(now), std::fixed, std::setprecision(1),
              Seconds(now - epoch_.start).count(), " s\n"));
    epoch_ = {now};
    shown_ = now;
  } else if (terminal_ ? epoch_.steps == 1 || now - shown_ >= 100ms
                       : !plan_.steps_per_line && now - shown_ >= 10s) {
    show_running(now);
    shown_ = now;
  }
}

void Progress::warn(const std::string& message) {
  write("");
  if (!would_hold_up_a_stop(stderr)) app::warn(message);
}

void Progress::show_curve(const std::vector<double>& losses) {
  if (terminal_) write(loss_curve(losses, columns(out_) - 1));
}

std::string Progress::epoch_label() const {
  const auto epoch_of = [&](std::int64_t step) { return (step - 1) / plan_.steps_per_epoch + 1; };
  return cat("epoch ", epoch_of(done_), '/', epoch_of(plan_.steps), "  ");
}

std::string Progress::figures(Clock::time_point now) const {
  const auto steps = static_cast<double>(epoch_.steps);
  const double speed = steps * plan_.batch_size / Seconds(now - epoch_.start).count();
  return cat(std::fixed, std::setprecision(4), "loss ",
             epoch_.total_loss / static_cast<double>(epoch_.losses), "  ", std::setprecision(0),
             speed, " samples/s  ");
}

void Progress::show_running(Clock::time_point now) {
  const double fraction = static_cast<double>(done_) / static_cast<double>(plan_.steps);
  const std::string head = epoch_label();
  const std::string tail =
      cat(std::setw(2), static_cast<int>(100 * fraction), "%  ", figures(now),
          clock_time(Seconds(now - start_) * (plan_.steps - done_) / (done_ - plan_.first_step)),
          " left");
  if (!terminal_) return write(head + tail + '\n');
  // A line that reached the last column would wrap, and could not be erased.
  const int room = columns(out_) - 1;
  const int width = std::min(room - static_cast<int>(head.size() + tail.size()) - 3, 20);
  write((head + bar(fraction, width) + tail).substr(0, room));
}

void Progress::write(const std::string& characters) {
  if (silent) return;
  constexpr const char* erase_line = "\r\033[K";
  const std::string all = (terminal_ ? erase_line : "") + characters;
  std::fflush(out_);
  // This bypasses stdio, which would wait for a stalled reader even after a signal to stop.
  for (std::string_view left = all; !left.empty();) {
    if (would_hold_up_a_stop(out_)) return;
    const ssize_t wrote = ::write(fileno(out_), left.data(), left.size());
    if (wrote < 0 && errno != EINTR) return;
    left.remove_prefix(std::max<ssize_t>(wrote, 0));
  }
}

}  // namespace tutti::app
