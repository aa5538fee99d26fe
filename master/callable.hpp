// What stands behind a Function: its schedules, and turning a call into commands.
#pragma once

#include <map>
#include <memory>

#include "master/binding.hpp"

namespace tutti::detail {

// `call` takes the team's Turn. The other members need it, but for the constructor.
class Callable {
 public:
  Callable(std::shared_ptr<TeamState> team, const FunctionSpec& spec);

  std::vector<Array> call(const Arguments& arguments, const CallOptions& options, bool solo);

  // Returns the count of finished calls, and replaces it if one is given. Takes the Turn.
  std::uint64_t exchange_finished_calls(std::optional<std::uint64_t> count);

  // Makes it one of its team's functions.
  void enroll(const std::shared_ptr<Callable>& self);
  // Makes its variables' storage, and returns the schedule of a call with no options.
  command::ScheduleRef prepare();
  std::string describe() const;

 private:
  // The function as it runs for one choice of outputs, with one slice or with several.
  struct Variant {
    Compiled compiled;
    Block bytes;
    command::ScheduleRef reference;
    Ledger::Ticket ticket;
    // The workspace for extents that have passed their checks, by those and the sources copied.
    std::map<std::pair<Extents, std::vector<bool>>, std::size_t> workspaces;
  };

  void find_storage();
  Variant& variant(const std::vector<int>& outputs, bool several_slices);
  std::vector<Array> run(const Arguments& arguments, const CallOptions& options, bool solo);
  void add_inputs(int ranks);
  void complete_command(Variant& variant, int rank);
  std::vector<Array> add_results(const Variant& variant, int ranks);
  void commit(int ranks);

  std::shared_ptr<TeamState> team_;
  std::string name_;
  Definition definition_;
  std::uint32_t ordinal_ = 0;
  std::uint64_t finished_calls_ = 0;
  std::vector<Stored*> stored_;      // As Definition::variables.
  std::vector<char> was_identical_;  // Of those, before a commit.
  std::array<std::map<std::vector<int>, Variant>, 2> variants_;
  Binding binding_;
  std::pair<Extents, std::vector<bool>> key_;
};

}  // namespace tutti::detail
