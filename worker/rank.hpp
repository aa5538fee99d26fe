// One member of a team. The master is one too, and runs the same code as the workers.
#pragma once

#include <memory>
#include <string>

#include "worker/executor.hpp"

namespace tutti::detail {

class Rank {
 public:
  explicit Rank(Mailbox& mailbox);
  ~Rank();

  // Carries out a command that all ranks were given, and finishes it in the mailbox.
  void carry_out(const Command& command) noexcept;
  // Carries out one that needs no other rank. Throws what it throws.
  void carry_out_alone(const Command& command);

 private:
  struct Opened;
  void perform(const Command& command, bool alone);
  void perform(const command::Open& open);
  void perform(const command::Load& load);
  void perform(const command::Call& call);
  void perform(const command::Transfer& transfer);
  void perform(const command::Exchange& exchange);
  void perform(const command::Send& send);
  void perform(const command::RunTask& task);
  void perform(const command::Fetch& fetch);
  void perform(const command::Stop& /*stop*/) {}
  LoadedSchedule& loaded(const command::ScheduleRef& schedule);
  void wait_for_device();
  void drain(bool alone) noexcept;

  Mailbox& mailbox_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Opened> opened_;  // All that needs the device.
  std::string reply_;
  Observer* observer_ = nullptr;  // Of the command at hand, if it is watched.
};

}  // namespace tutti::detail
