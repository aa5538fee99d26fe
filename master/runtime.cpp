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
  std::span<Command> local = std::span(commands_).subspan(cluster_->first_rank(), ranks_here);
  // One command can serve all the ranks that share a call, unless each is to keep a log of its own.
  const bool is_common = options.sharing_ranks > 0 && !tracer_.orders.any();
  if (is_common) local = local.first(1);
  for (std::size_t rank = 1; options.sharing_ranks > 0 && rank < local.size(); ++rank)
    local[rank].action = local[0].action;
  tracer_.annotate(local);
  memory_->annotate(local);
  // Ranks that share a call have the same values, so one of them checks for NaNs.
  for (std::size_t rank = 1; options.sharing_ranks > 0 && rank < local.size(); ++rank)
    local[rank].trace_options.nan_check = NanCheck::off;
  // Those that have no part in it still hear what they may forget.
  const int woken = is_common && local[0].forget.empty() ? options.sharing_ranks : ranks_here;
  if (!options.commits) cluster_->agree(fingerprint);
  const ScopeExit collect_logs([&] { tracer_.collect(options.name); });
  if (options.solo) return pool_.run_on_master(commands_[0], options.cancel);
  // Every rank has read its command unless one was lost, or the command could not be posted.
  try {
    options.commits ? pool_.commit(local, woken) : pool_.run(local, options.cancel, woken);
  } catch (const Cancelled&) {
    memory_->acknowledge();
    throw;
  } catch (const WorkerError&) {
    memory_->acknowledge();
    throw;
  }
  memory_->acknowledge();
}

void Runtime::keeping_calls(const std::function<void()>& body) {
  std::vector<command::Call> calls;
  calls.reserve(size());
  for (int rank = 0; rank < size(); ++rank) calls.push_back(action<command::Call>(rank));
  body();
  for (int rank = 0; rank < size(); ++rank) action<command::Call>(rank) = std::move(calls[rank]);
}

void Runtime::transfer(TransferBatch& batch, const Fingerprint& fingerprint) {
  if (batch.by_rank.empty()) return cluster_->agree(fingerprint);
  for (int rank = 0; rank < size(); ++rank)
    action<command::Transfer>(rank) = std::move(batch.by_rank[rank]);
  run(fingerprint);
  for (const auto& [to, staged] : batch.downloads) copy_bytes(to, staged.data, staged.size);
}

}  // namespace tutti::detail
