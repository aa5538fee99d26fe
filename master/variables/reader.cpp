#include "master/variables/reader.hpp"

#include "core/storage.hpp"
#include "shmem/snapshot.hpp"

namespace tutti::detail {

Array VariableReader::copy_for(const StoredVariable& variable, int rank) {
  const DType dtype = variable.variable().dtype();
  const Shape& shape = variable.copy_for(rank).shape;
  if (auto snapshot = snapshot_for(variable, rank)) {
    copies_.emplace_back(&variable, variable.owner(rank));
    return wrap(dtype, shape, std::move(snapshot));
  }
  Array value = uninitialized(dtype, shape);
  read_copy(variable, rank, data_of(value));
  return value;
}

Array VariableReader::joined(const StoredVariable& variable, Join join) {
  Array value = uninitialized(variable.variable().dtype(), variable.joined_shape(join));
  std::byte* to = data_of(value);
  for (int rank = 0; rank < runtime_.size(); ++rank) {
    if (join == Join::concat && !variable.counts_by_itself(rank)) continue;
    read_copy(variable, rank, to);
    to += variable.copy_for(rank).value.size();
  }
  return value;
}

Array VariableReader::uncommitted(const BufferHandle& buffer, int rank, DType dtype, Shape shape) {
  Array value = uninitialized(dtype, std::move(shape));
  read_buffer(buffer, rank, data_of(value));
  return value;
}

// A view could write under a snapshot, and other hosts must be sent a value that they lack.
std::shared_ptr<void> VariableReader::snapshot_for(const StoredVariable& variable, int rank) {
  Cluster& cluster = runtime_.cluster();
  const bool is_everywhere = variable.consistency.identical && variable.owners.empty();
  if (runtime_.memory().traits.asynchronous || !variable.viewed.expired() ||
      (cluster.topology().hosts() > 1 && !is_everywhere))
    return nullptr;
  const DeviceBuffer& value =
      variable.copy_for(cluster.is_here(rank) ? rank : cluster.first_rank()).value;
  return snapshot_of({value.handle.bytes.data, value.size()}, value.owner);
}

void VariableReader::read_copy(const StoredVariable& variable, int rank, std::byte* to) {
  rank = variable.owner(rank);
  copies_.emplace_back(&variable, rank);
  if (!variable.consistency.identical || !variable.owners.empty())
    return read_buffer(variable.copy_for(rank).value.handle, rank, to);
  // Every host has this value already, so none needs to send it.
  const int local = runtime_.cluster().is_here(rank) ? rank : runtime_.cluster().first_rank();
  runtime_.memory().download(downloads_, local, variable.copy_for(local).value.handle, to);
}

void VariableReader::read_buffer(const BufferHandle& handle, int rank, std::byte* to) {
  runtime_.cluster().add_to_merge(merge_, {to, handle.bytes.size});
  if (runtime_.cluster().is_here(rank)) runtime_.memory().download(downloads_, rank, handle, to);
}

void VariableReader::finish() {
  const auto describe = [](const auto& copy) {
    return copy.first->describe(copy.second, copy.first->copies[copy.second].shape);
  };
  runtime_.transfer(downloads_, [&] { return "gets " + summary(copies_, describe); });
  runtime_.cluster().merge(merge_);
}

std::vector<Array> read_copies(VariableStore& store, const Variables& variables, int rank) {
  return read_each(store, variables, [&](VariableReader& reader, const StoredVariable& variable) {
    return reader.copy_for(variable, rank);
  });
}

std::vector<Array> read_joined(VariableStore& store, const Variables& variables, Join join) {
  return read_each(store, variables, [&](VariableReader& reader, const StoredVariable& variable) {
    return reader.joined(variable, join);
  });
}

}  // namespace tutti::detail
