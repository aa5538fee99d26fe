// Compiling a function for each way in which it is called.
#include <algorithm>

#include "master/callable.hpp"
#include "master/holders.hpp"

namespace tutti::detail {
namespace {

constexpr std::size_t most_variants = 64;

}  // namespace

// One worker alone runs all the stages of a pipeline.
Mesh Callable::arrangement(bool solo) const {
  if (solo || team_->size == 1) return {};
  const int stages = definition_.stages();
  if (team_->size % stages != 0) {
    fail("the pipeline has ", stages, " stages, so it needs a multiple of ", stages,
         " workers, but the team has ", team_->size,
         "; change `workers`, or the calls of end_stage");
  }
  return {stages, team_->size / stages};
}

// Over stages and places or, if there are none, by sharing out the updates.
bool Callable::spreads_work(bool solo) const {
  if (solo || team_->size == 1) return false;
  return definition_.is_model_parallel() ||
         (team_->device == DeviceKind::cpu && !team_->hosts().several() &&
          std::ranges::all_of(stored_, &Stored::identical) &&
          std::ranges::all_of(definition_.updates(), &Definition::Updated::same_on_all));
}

Callable::Variant& Callable::variant(const std::vector<int>& outputs, bool several_slices,
                                     const Rehearsal& how) {
  const bool spreads =
      spreads_work(how.solo) && (!how.as_written || definition_.is_model_parallel());
  auto& variants = variants_[several_slices + 2 * spreads + 4 * how.as_written];
  if (const auto found = variants.find(outputs); found != variants.end()) return found->second;
  for (const int output : outputs) {
    if (output < 0 || output >= definition_.output_count()) {
      fail("`outputs` asks for number ", output, ", but the function has ",
           counted(definition_.output_count(), "output"));
    }
  }
  const ScheduleOptions options{several_slices, !team_->crew().on_cpu() || team_->hosts().several(),
                                spreads && !definition_.is_model_parallel(), arrangement(!spreads)};
  Variant made{definition_.compile(outputs, options,
                                   team_->device != DeviceKind::reference && !how.as_written),
               {},
               {},
               {}};
  for (const Schedule& schedule : made.compiled.schedules) {
    Writer writer;
    writer(schedule);
    const std::size_t size = writer.bytes().size();
    Program& program = made.programs.emplace_back();
    program.bytes = Arena::instance().allocate(size);
    copy_bytes(program.bytes.get(), writer.bytes().data(), size);
    if (team_->hosts().several()) made.digest += digest(writer.bytes().data(), size);
    program.ticket = team_->resources().ledger().issue();
    program.reference = {*program.ticket, {static_cast<std::byte*>(program.bytes.get()), size}};
  }
  for (const std::optional<Placement>& home : made.compiled.placements)
    made.holders.push_back(home ? std::optional(holders_at(*home, options.team)) : std::nullopt);
  if (variants.size() >= most_variants) variants.clear();
  return variants.emplace(outputs, std::move(made)).first->second;
}

}  // namespace tutti::detail
