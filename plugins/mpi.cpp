// The MPI plugin, libtutti_mpi.so, which implements Network (hosts/network.hpp). Nothing else in
// tutti includes or links MPI.
#include <dlfcn.h>
#include <mpi.h>

#include <array>

#include "core/message.hpp"
#include "hosts/network.hpp"

namespace tutti::detail {
namespace {

void check_mpi(int result) {
  if (result == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(result, text.data(), &length);
  fail("MPI failed: ", text.data());
}

// Makes MPI's symbols global. The components that MPI loads may expect to find them without linking
// to it.
void make_mpi_global() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&MPI_Init_thread), &library) != 0)
    dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
}

// Stores an MPI_Request, which is a pointer in Open MPI and an int in MPICH, as a Network::Request.
union AnyRequest {
  Network::Request number;
  MPI_Request handle;
};

class Mpi final : public Network {
 public:
  Mpi() {
    int started = 0;
    check_mpi(MPI_Initialized(&started));
    if (started != 0) {
      fail("the program has started MPI itself, after which it is not safe to fork; ",
           "leave that to the first tutti::fork");
    }
    make_mpi_global();
    int level = 0;
    check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level));
    if (level < MPI_THREAD_SERIALIZED) fail("this MPI has no MPI_THREAD_SERIALIZED; use another");
    for (MPI_Comm& plane : planes_) {
      check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &plane));
      check_mpi(MPI_Comm_set_errhandler(plane, MPI_ERRORS_RETURN));
    }
    check_mpi(MPI_Comm_rank(MPI_COMM_WORLD, &host_));
    check_mpi(MPI_Comm_size(MPI_COMM_WORLD, &hosts_));
  }

  int host() const override { return host_; }
  int hosts() const override { return hosts_; }
  int largest_tag() const override {
    const int* bound = nullptr;
    int found = 0;  // The standard guarantees this attribute.
    check_mpi(MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&bound), &found));
    return *bound;
  }

  Request send(Address to, const void* data, int bytes) override {
    AnyRequest request{};
    check_mpi(MPI_Isend(data, bytes, MPI_BYTE, to.host, to.tag, plane_of(to), &request.handle));
    return request.number;
  }

  Request receive(Address from, void* data, int bytes) override {
    AnyRequest request{};
    check_mpi(
        MPI_Irecv(data, bytes, MPI_BYTE, from.host, from.tag, plane_of(from), &request.handle));
    return request.number;
  }

  State test(Request number) override {
    AnyRequest request{number};
    MPI_Status status{};
    int flag = 0;
    check_mpi(MPI_Test(&request.handle, &flag, &status));
    if (flag == 0) return State::pending;
    check_mpi(MPI_Test_cancelled(&status, &flag));
    return flag != 0 ? State::cancelled : State::done;
  }

  void cancel(Request number) override {
    AnyRequest request{number};
    check_mpi(MPI_Cancel(&request.handle));
  }

  std::optional<Envelope> probe(Address from) override {
    MPI_Status status{};
    int found = 0;
    check_mpi(MPI_Iprobe(from.host == Address::any ? MPI_ANY_SOURCE : from.host,
                         from.tag == Address::any ? MPI_ANY_TAG : from.tag, plane_of(from), &found,
                         &status));
    if (found == 0) return std::nullopt;
    Envelope envelope{{from.plane, status.MPI_SOURCE, status.MPI_TAG}, 0};
    check_mpi(MPI_Get_count(&status, MPI_BYTE, &envelope.bytes));
    return envelope;
  }

  void finish() override { MPI_Finalize(); }
  void abort() override { MPI_Abort(MPI_COMM_WORLD, 1); }

 private:
  MPI_Comm plane_of(Address address) const { return planes_[static_cast<int>(address.plane)]; }

  std::array<MPI_Comm, 2> planes_{};
  int host_ = 0;
  int hosts_ = 0;
};

std::unique_ptr<Network> join_mpi() { return std::make_unique<Mpi>(); }

}  // namespace

extern "C" [[gnu::visibility("default")]] const MpiEntry tutti_mpi_entry{join_mpi};

}  // namespace tutti::detail
