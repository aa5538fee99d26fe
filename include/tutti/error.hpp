// Every failure that tutti reports is an Error.
#pragma once

#include <stdexcept>
#include <string>

#pragma GCC visibility push(default)
namespace tutti {

// Its message names the cause and, where there is one, the fix.
struct Error : std::runtime_error {
  using runtime_error::runtime_error;
};

// A kernel, task or op threw on a worker. No variable changed, and the team is still usable.
class WorkerError : public Error {
 public:
  WorkerError(int rank, const std::string& message) : Error(message), rank_(rank) {}
  int rank() const { return rank_; }  // the lowest, if several threw

 private:
  int rank_;
};

// A worker died or timed out. Every call throws this until Team::restart.
class WorkerLost : public Error {
 public:
  WorkerLost(int rank, const std::string& message) : Error(message), rank_(rank) {}
  int rank() const { return rank_; }  // the first to be lost

 private:
  int rank_;
};

// The call's CancelToken was cancelled. No variable changed, and the team is still usable.
struct Cancelled : Error {
  using Error::Error;
};

}  // namespace tutti
#pragma GCC visibility pop
