#include "master/call/executable.hpp"

#include "core/storage.hpp"
#include "master/call/binding.hpp"

namespace tutti::detail {
namespace {

constexpr std::size_t most_output_choices = 64;
// A rank keeps this many plans of a function, so the master should remember as many sizes for it.
constexpr std::size_t workspace_sizes_per_rank = 128;
constexpr std::size_t least_workspace_sizes = 1024;

Owners owners_at(Placement placement, Mesh mesh) {
  Owners owners(mesh.size());
  bool everywhere = true;
  for (int rank = 0; rank < mesh.size(); ++rank)
    everywhere &= (owners[rank] = mesh.owner(placement, rank)) == rank;
  return everywhere ? Owners() : owners;
}

}  // namespace

Executable::Executable(Runtime& runtime, Compiled result, Mesh mesh)
    : compiled(std::move(result)),
      most_workspace_sizes_(
          std::max(least_workspace_sizes, workspace_sizes_per_rank * runtime.size())) {
  for (const Schedule& schedule : compiled.schedules) {
    Writer writer;
    writer(schedule);
    digest += detail::digest(writer.bytes().data(), writer.bytes().size());
    std::vector<BufferHandle> handles;
    for (const Array& value : schedule.constants) {
      constants_.push_back(runtime.constants().add(value, runtime.memory()));
      handles.push_back(constants_.back()->handle());
      digest += constants_.back()->digest;
    }
    writer(handles);
    const std::size_t size = writer.bytes().size();
    const Block bytes = Arena::instance().allocate(size);
    copy_bytes(bytes.get(), writer.bytes().data(), size);
    const ResourceId id = runtime.memory().issue_id();
    serialized_.push_back({bytes, id, {*id, {static_cast<std::byte*>(bytes.get()), size}}});
  }
  digest = detail::digest(digest.data(), digest.size());
  for (const std::optional<Placement>& placement : compiled.placements)
    owners.push_back(placement ? std::optional(owners_at(*placement, mesh)) : std::nullopt);
}

MemoryUse Executable::workspace(const command::Call& call, int rank, bool cpu_device) {
  call.fill(key_, cpu_device);
  if (const auto found = workspaces_.find(key_); found != workspaces_.end()) return found->second;
  check_assumptions(compiled.requirements, call.extents);
  if (workspaces_.size() >= most_workspace_sizes_) workspaces_.clear();
  const Schedule& schedule = compiled.schedules[index_for(rank)];
  const auto use = [](const WorkspaceLayout& layout, std::size_t bytes) {
    return MemoryUse{.gradients = layout.gradient_bytes,
                     .activations = bytes - layout.gradient_bytes};
  };
  if (!call.sharing) {
    const WorkspaceLayout layout = lay_out(schedule, key_.extents, key_.copied);
    return workspaces_[key_] = use(layout, layout.bytes);
  }
  const SharedPlan plan = plan_shared(schedule, key_.extents, key_.copied, call.sharing, -1);
  return workspaces_[key_] = use(plan.layout, plan.workspace_bytes(call.sharing.ranks));
}

std::size_t Executable::activation_bytes(const Binding& binding) {
  const Extents& extents = binding.extents[0];
  if (const auto found = activations_.find(extents); found != activations_.end())
    return found->second;
  check_assumptions(compiled.requirements, extents);
  if (activations_.size() >= least_workspace_sizes) activations_.clear();
  const std::vector<bool> copied(binding.inputs.size() + binding.variables.size());
  const WorkspaceLayout layout = lay_out(compiled.schedules[0], extents, copied);
  return activations_[extents] = layout.most_activation_bytes;
}

Executable& ExecutableCache::get(Runtime& runtime, const Definition& function,
                                 const std::vector<int>& outputs, Strategy strategy, Mesh mesh) {
  auto& cached =
      cached_[strategy.several_slices + 2 * strategy.partitioned + 4 * strategy.as_written +
              8 * strategy.in_place + 16 * strategy.sparse_lookups + 32 * strategy.recomputes];
  if (const auto found = cached.find(outputs); found != cached.end()) return found->second;
  for (const int output : outputs) {
    if (output < 0 || output >= function.output_count()) {
      fail("`outputs` asks for number ", output, ", but the function has ",
           counted(function.output_count(), "output"));
    }
  }
  // Ranks that do not share memory exchange values slowly enough to overlap that with computing.
  const bool overlaps = !runtime.memory().traits.shared_by_team;
  const bool shards_updates = strategy.partitioned && !function.is_model_parallel();
  const ScheduleOptions options{strategy.several_slices, overlaps,
                                shards_updates,          strategy.partitioned ? mesh : Mesh(),
                                strategy.in_place,       strategy.sparse_lookups,
                                strategy.recomputes,     runtime.size() > 1};
  const bool is_reference = runtime.cluster().assignment().device == DeviceKind::reference;
  Compiled compiled = function.compile(outputs, options, !is_reference && !strategy.as_written);
  if (cached.size() >= most_output_choices) cached.clear();
  return cached.try_emplace(outputs, runtime, std::move(compiled), options.team).first->second;
}

}  // namespace tutti::detail
