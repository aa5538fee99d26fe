// Reads variables back into arrays of the master, any number of them in one round trip. With
// several hosts, every host gets every value.
#pragma once

#include "master/variables/store.hpp"

namespace tutti::detail {

// The arrays that it returns are filled only by the time that `finish` returns.
class VariableReader {
 public:
  explicit VariableReader(Runtime& runtime)
      : runtime_(runtime), downloads_(runtime.memory().begin_transfers()) {}

  Array copy_for(const StoredVariable& variable, int rank);
  Array joined(const StoredVariable& variable, Join join);  // See StoredVariable::joined_shape.
  // The value that a command has written to a rank's buffer, and that is not yet committed.
  Array uncommitted(const BufferHandle& buffer, int rank, DType dtype, Shape shape);
  void finish();

 private:
  std::shared_ptr<void> snapshot_for(const StoredVariable& variable, int rank);  // Or null.
  void read_copy(const StoredVariable& variable, int rank, std::byte* to);
  void read_buffer(const BufferHandle& handle, int rank, std::byte* to);

  Runtime& runtime_;
  TransferBatch downloads_;
  Cluster::Merge merge_;
  std::vector<std::pair<const StoredVariable*, int>> copies_;  // With their ranks, to agree on.
};

// Returns `read(reader, storage)` for each variable, all filled in one round trip.
template <class Read>
std::vector<Array> read_each(VariableStore& store, const Variables& variables, Read read) {
  store.agree_on_views();
  VariableReader reader(store.runtime());
  std::vector<Array> values;
  values.reserve(variables.size());
  for (const Shared& variable : variables) values.push_back(read(reader, store.storage(variable)));
  reader.finish();
  return values;
}
std::vector<Array> read_copies(VariableStore& store, const Variables& variables, int rank);
std::vector<Array> read_joined(VariableStore& store, const Variables& variables, Join join);

}  // namespace tutti::detail
