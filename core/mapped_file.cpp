#include "core/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/message.hpp"
#include "core/own_descriptor.hpp"
#include "core/shape.hpp"
#include "core/storage.hpp"

namespace tutti::detail {
namespace {

// The deleter of a mapping, by whose type one is known.
struct FileUnmapper {
  void operator()(void* address) {
    munmap(address, size);
    file = OwnDescriptor();
  }

  OwnDescriptor file;
  std::size_t size;
  std::string name;
};

}  // namespace

std::shared_ptr<void> map_file(int descriptor, std::size_t size, const std::string& name) {
  OwnDescriptor file(fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
  void* address = !file ? MAP_FAILED
                        : mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                               file.get(), 0);
  if (address == MAP_FAILED)
    fail("cannot map ", name, ": ", system_message(errno),
         "; see `ulimit -v` and `ulimit -n`, or load it");
  return {address, FileUnmapper{std::move(file), size, name}};
}

bool is_file_mapping(const std::shared_ptr<void>& data) {
  return std::get_deleter<FileUnmapper>(data) != nullptr;
}

void check_file_is_whole(const Array& array) {
  const auto& [file, size, name] = *std::get_deleter<FileUnmapper>(Access::data(array));
  struct stat status{};
  if (fstat(file.get(), &status) != 0)
    fail("cannot check ", name, ", which is mapped: ", system_message(errno), "; map it again");
  if (std::cmp_less(status.st_size, size)) {
    fail(name, " has shrunk from ", size, " to ", status.st_size,
         " bytes since it was mapped; map it again, and write new data under another name");
  }
}

void read_ahead(const Array& array, std::span<const std::int64_t> indices) {
  constexpr std::size_t samples =
      4;  // To advise the kernel of each row costs more than to copy it.
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t bytes = row_bytes(array.dtype(), array.shape());
  std::byte* const data = data_of(array);
  const auto pages_of = [&](std::int64_t index) {
    std::byte* const row = data + index * bytes;
    return std::span(row - reinterpret_cast<std::uintptr_t>(row) % page, row + bytes);
  };
  bool is_resident = true;
  for (std::size_t at = 0; at < indices.size(); at += indices.size() / samples + 1) {
    unsigned char state = 0;
    is_resident &= mincore(pages_of(indices[at]).data(), 1, &state) == 0 && (state & 1) != 0;
  }
  for (const std::int64_t index : is_resident ? indices.first(0) : indices)
    madvise(pages_of(index).data(), pages_of(index).size(), MADV_WILLNEED);
}

}  // namespace tutti::detail
