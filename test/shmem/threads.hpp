// A team whose ranks are threads, so that ThreadSanitizer can watch the protocol between them.
#pragma once

#include <functional>
#include <stdexcept>
#include <thread>
#include <vector>

#include "shmem/mailbox.hpp"

namespace tutti::test {

// Two policies: waiters that go to sleep at once, and waiters that mostly stay awake.
inline constexpr std::array spin_policies{
    detail::SpinPolicy{},
    detail::SpinPolicy{std::chrono::microseconds(2), std::chrono::microseconds(30)}};

class Threads {
 public:
  using Mailbox = detail::Mailbox;
  using Work = std::function<void(Mailbox&)>;
  struct Death {};  // A rank's work throws this to end its thread without telling the others.

  Threads(int size, detail::SpinPolicy spin_policy, Mailbox::Watchdog watchdog = {})
      : memory_(detail::ControlBlock::bytes_for(size) / sizeof(Line)),
        control_(detail::ControlBlock::create(memory_.data(), size, spin_policy)),
        master_(control_, 0, std::move(watchdog)),
        threads_(size) {
    for (int rank = 1; rank < size; ++rank) start(rank);
  }
  Threads(const Threads&) = delete;
  ~Threads() { post("stop"); }

  detail::ControlBlock& control() const { return control_; }

  // Runs the work as one command, on the first `ranks` ranks or on all. Returns false if a rank was
  // lost.
  bool run(const Work& work, int ranks = 0) {
    work_ = &work;
    post("work", ranks);
    carry_out(master_);
    const bool whole = master_.collect();
    for (int rank = 1; rank < control_.size(); ++rank) {
      while (!whole && rank != control_.lost() && !control_[rank].finished())
        std::this_thread::yield();
    }
    return whole;
  }

  void replace_lost() {
    const int rank = control_.lost();
    threads_[rank].join();
    control_.clear_loss();
    control_[rank].reset_for_new_process();
    start(rank);
  }

 private:
  struct alignas(detail::alignment) Line {
    std::array<std::byte, detail::alignment> bytes;
  };

  void post(std::string_view command, int ranks = 0) {
    master_.post(std::vector(ranks > 0 ? ranks : threads_.size(), command));
  }

  void carry_out(Mailbox& mailbox) const {
    try {
      (*work_)(mailbox);
      mailbox.finish();
    } catch (const detail::Aborted&) {
      mailbox.finish();
    } catch (const std::exception& error) {
      mailbox.finish_with_error(error.what());
    }
  }

  void start(int rank) {
    threads_[rank] = std::jthread([this, rank] {
      Mailbox mailbox(control_, rank);
      try {
        while (mailbox.receive() != "stop") carry_out(mailbox);
      } catch (const Death&) {
        control_.report_loss(rank);  // As the supervisor would.
      }
    });
  }

  std::vector<Line> memory_;
  detail::ControlBlock& control_;
  Mailbox master_;
  const Work* work_ = nullptr;
  std::vector<std::jthread> threads_;
};

}  // namespace tutti::test
