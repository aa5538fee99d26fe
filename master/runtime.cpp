#include "master/runtime.hpp"

#include "core/storage.hpp"
#include "master/scope_exit.hpp"

namespace tutti::detail {

// The braces fix the order: the GPUs are counted, then the supervisor is forked, then MPI starts.
Runtime::Runtime(const ForkOptions& options)
    : Runtime{options, survey_host(options), Supervisor::current()} {}

Runtime::Runtime(const ForkOptions& options, const HostResources& own,
                 std::shared_ptr<Supervisor> supervisor)
    : cluster_(join_cluster(options, own)),
      memory_(open_device_memory(cluster_->assignment(), cluster_->topology())),
      tracer_(*cluster_),
      commands_(cluster_->topology().team_size()),
      pool_(options, std::move(supervisor), *cluster_, *memory_) {}

void Runtime::run(const Fingerprint& fingerprint, const RunOptions& options) {
  const int ranks_here = options.solo ? (cluster_->is_here(0) ? 1 : 0) : cluster_->local_size();
  const std::span<Command> local = std::span(commands_).subspan(cluster_->first_rank(), ranks_here);
  tracer_.annotate(local);
  memory_->annotate(local);
  cluster_->agree(fingerprint);
  const ScopeExit collect_logs([&] { tracer_.collect(options.name); });
  if (options.solo) return pool_.run_on_master(commands_[0], options.cancel);
  // Every rank has read its command unless one was lost, or the command could not be posted.
  try {
    pool_.run(local, options.cancel);
  } catch (const Cancelled&) {
    memory_->acknowledge();
    throw;
  } catch (const WorkerError&) {
    memory_->acknowledge();
    throw;
  }
  memory_->acknowledge();
}

void Runtime::transfer(TransferBatch& batch, const Fingerprint& fingerprint) {
  if (batch.by_rank.empty()) return cluster_->agree(fingerprint);
  for (int rank = 0; rank < size(); ++rank)
    action<command::Transfer>(rank) = std::move(batch.by_rank[rank]);
  run(fingerprint);
  for (const auto& [to, staged] : batch.downloads) copy_bytes(to, staged.data, staged.size);
}

}  // namespace tutti::detail
