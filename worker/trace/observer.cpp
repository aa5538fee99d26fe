#include "worker/trace/observer.hpp"

#include <ctime>

#include "compile/schedule/print.hpp"
#include "core/archive.hpp"

namespace tutti::detail {
namespace {

constexpr int command_label = 0;
constexpr int wait_label = 1;

std::int64_t cpu_nanoseconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

TimeCategory category_of(const Step& step) {
  if (step.is<step::Compute, step::Scan, step::UserKernel, step::Accumulate>())
    return TimeCategory::op;
  return step.is<step::Load, step::Gather, step::Store>() ? TimeCategory::copy
                                                          : TimeCategory::collective;
}

}  // namespace

Observer::Observer(const TraceOptions& orders, Mailbox& mailbox, TimeCategory category)
    : orders_(orders), mailbox_(mailbox) {
  if (orders.nan_check != NanCheck::off)
    nan_checker_.emplace(orders.nan_check == NanCheck::refuses);
  log_.begin = nanoseconds_at();
  if (!orders.times) return;
  log_.labels = {{category, mailbox.rank_state().activity.get(), ""},
                 {TimeCategory::wait, "waiting", ""}};
  open_event(command_label, 0);
  mailbox_.on_wait([this](Clock::time_point begin) { note_wait(begin); });
  busy_since_ = cpu_nanoseconds();
  mailbox_.on_barrier([this](bool leaves) {
    const std::int64_t before = std::exchange(busy_since_, cpu_nanoseconds());
    if (!leaves) log_.busy.push_back(busy_since_ - before);
  });
}

Observer::~Observer() {
  mailbox_.on_wait({});
  mailbox_.on_barrier({});
  try {
    if (orders_.logs()) deliver();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the master finds no log.
  }
}

void Observer::before(const StepView& view) {
  close_event();
  if (nan_checker_) nan_checker_->before(view);
  if (!orders_.times) return;
  const auto [label, is_new] = labels_.emplace(view.at, static_cast<int>(log_.labels.size()));
  if (is_new)
    log_.labels.push_back(
        {category_of(view.step()), step_name(view.step()), view.step().label, view.step().branch});
  open_event(label->second, view.micro_batch);
}

void Observer::after(const StepView& view) {
  // A SendRecv in a loop is only queued so far. Its event stays open until the next step, so that
  // it covers the transfer.
  if (!view.step().is<step::SendRecv>()) close_event();
  if (nan_checker_) nan_checker_->after(view);
}

void Observer::open_event(int label, std::int64_t micro_batch) {
  open_ = {label, static_cast<std::int32_t>(micro_batch), nanoseconds_at()};
}

void Observer::close_event() {
  if (!open_) return;
  open_->end = nanoseconds_at();
  log_.events.push_back(*std::exchange(open_, std::nullopt));
}

void Observer::note_wait(Clock::time_point begin) {
  const Log::Event wait{wait_label, open_ ? open_->micro_batch : 0, nanoseconds_at(begin),
                        nanoseconds_at()};
  if (open_) open_->waited += wait.end - wait.begin;
  log_.events.push_back(wait);
}

void Observer::deliver() {
  close_event();
  log_.end = nanoseconds_at();
  if (orders_.times) log_.busy.push_back(cpu_nanoseconds() - busy_since_);
  if (nan_checker_) log_.findings = nan_checker_->findings();
  Writer writer;
  writer(log_);
  if (writer.bytes().size() > orders_.log_room) {
    // The log does not fit. Its events are dropped, and the master is told how much room it needed.
    const Log bare{log_.begin, log_.end, {}, {}, log_.findings, {}, true, writer.bytes().size()};
    writer.clear();
    writer(bare);
  }
  copy_bytes(orders_.log, writer.bytes().data(), writer.bytes().size());
}

}  // namespace tutti::detail
