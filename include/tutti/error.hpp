// The exceptions that tutti throws. All are Errors. Tell them apart by type, since the wording of a
// message may change. docs/faults.md says what is promised after each.
#pragma once

#include <stdexcept>
#include <string>

#pragma GCC visibility push(default)
namespace tutti {

// The message of an Error names the cause and, where there is one, the fix.
struct Error : std::runtime_error {
  using runtime_error::runtime_error;
};

// A kernel, task or op threw on a worker. No variable changed, and the team is still usable.
class WorkerError : public Error {
 public:
  WorkerError(int rank, const std::string& message) : Error(message), rank_(rank) {}
  int rank() const { return rank_; }  // If several ranks threw, this is the lowest.

 private:
  int rank_;
};

// A worker died or timed out. Every call throws this until Team::restart.
class WorkerLost : public Error {
 public:
  WorkerLost(int rank, const std::string& message) : Error(message), rank_(rank) {}
  int rank() const { return rank_; }  // If several were lost, this is the first.

 private:
  int rank_;
};

// The call's CancelToken was cancelled. No variable changed, and the team is still usable.
struct Cancelled : Error {
  using Error::Error;
};

}  // namespace tutti
#pragma GCC visibility pop
