// What stands behind a Function: its schedules, and turning a call into commands.
#pragma once

#include <map>
#include <memory>

#include "master/binding.hpp"
#include "master/rehearsal.hpp"
#include "master/solo.hpp"

namespace tutti::detail {

// The members down to `exchange_finished_calls` take the team's Turn, or need none. The rest need
// it.
class Callable {
 public:
  Callable(std::shared_ptr<TeamState> team, const FunctionSpec& spec);

  std::vector<Array> call(const Arguments& arguments, const CallOptions& options, bool solo);
  Rehearsed rehearse(const Arguments& arguments, const CallOptions& options, const Rehearsal& how);

  const FunctionSpec& spec() const { return spec_; }  // With its default updates.
  const Definition& definition() const { return definition_; }
  std::vector<Schedule> schedules(bool several_slices);  // By rank, or one for all.
  void draw_as(const Callable& other);  // The random numbers that its next call would.
  // Returns the count of finished calls, and replaces it if one is given.
  std::uint64_t exchange_finished_calls(std::optional<std::uint64_t> count);

  // Makes it one of its team's functions, and gives new variables their homes.
  void enroll(const std::shared_ptr<Callable>& self, std::uint32_t ordinal);
  // Makes its variables' storage, and adds the schedules of a call with no options, by rank.
  void prepare(std::span<command::Load> loads);

 private:
  struct Program {  // One of Compiled::schedules.
    Block bytes;
    command::ScheduleRef reference;
    Ledger::Ticket ticket;
    // The workspace for extents that have passed their checks.
    std::map<command::PlanKey, std::size_t> workspaces;
  };
  // The function as it runs for one choice of outputs, with one slice or with several.
  struct Variant {
    std::size_t index_for(int rank) const { return programs.size() == 1 ? 0 : rank; }

    Compiled compiled;
    std::vector<Program> programs;
    std::vector<std::optional<std::vector<int>>> holders;  // From Compiled::homes.
    std::string digest;  // Of the programs, if there are other hosts to compare them with.
  };

  void find_storage();
  template <class Body>
  auto in_turn(Body body);
  void begin_solo(std::optional<Solo>& solo, const CallOptions& options);
  std::vector<Array> run(const Arguments& arguments, const CallOptions& options,
                         const Rehearsal& how);
  std::vector<Array> run_checking_nans(const Arguments& arguments, const CallOptions& options,
                                       bool solo);
  std::vector<std::map<int, Array>> read_updates();
  std::string deed(const Variant& variant, bool solo) const;
  void require_distinct_copies(const Requirements& needs) const;
  void move_variables(const Variant& variant, bool solo);
  void commit();
  void commit(Solo& solo);

  int repeats_after(const Definition::Updated& update) const;

  // Which schedules serve a call, in variants.cpp.
  Mesh arrangement(bool solo) const;
  bool spreads_work(bool solo) const;
  Variant& variant(const std::vector<int>& outputs, bool several_slices, const Rehearsal& how);

  // Each rank's command, in call_commands.cpp.
  void add_inputs();
  void complete_command(Variant& variant, int rank);
  void add_updates(const Variant& variant);
  std::vector<Array> add_results(const Variant& variant);

  std::shared_ptr<TeamState> team_;
  FunctionSpec spec_;
  Definition definition_;
  std::uint32_t ordinal_ = 0;
  std::uint64_t finished_calls_ = 0;
  std::vector<Stored*> stored_;      // As Definition::variables.
  std::vector<char> was_identical_;  // Of those, before a commit.
  // By three bits (several slices, spreading its work, as written), and the outputs.
  std::array<std::map<std::vector<int>, Variant>, 8> variants_;
  Binding binding_;
  command::PlanKey key_;
};

}  // namespace tutti::detail
