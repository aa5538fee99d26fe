#include "worker/backend/backend.hpp"

#include "collectives/shared_memory.hpp"
#include "core/storage.hpp"

namespace tutti::detail {

Backend::Backend(Device& device, Mailbox& mailbox)
    : device(device), mailbox(mailbox), shared_memory_(open_shared_memory_communicator(mailbox)) {}

std::shared_ptr<void> Backend::upload(const Array& constant) { return Access::data(constant); }

void Backend::mirror(Array& array, void* buffer) { Access::data(array) = borrowed(buffer); }

void Backend::read_now(const Array& array, const void* buffer) {
  device.copy(data_of(array), buffer, bytes_of(array), Direction::to_cpu, Stream::compute);
  device.wait([] {});
}

// A CPU reads consecutive rows in place, so the only rows that it copies are picked by index.
void Backend::copy_rows(const RowCopy& copy, Stream /*stream*/) {
  pick_rows(copy.to, copy.source.handle.bytes.data + copy.source.offset,
            std::span(copy.source.indices + copy.rows.first, copy.rows.count), copy.row_bytes);
}

}  // namespace tutti::detail
