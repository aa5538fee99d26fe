// mpi_all_reduce SECONDS KIB...
// Prints a JSON list: for each size, the median microseconds of an f32 sum in place. As in
// `tutti bench`, each rank writes its values anew before each call, which lasts until all are done.
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

double time_once(std::vector<float>& values, int rank) {
  std::fill(values.begin(), values.end(), static_cast<float>(rank + 1));
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_FLOAT, MPI_SUM,
                MPI_COMM_WORLD);
  double taken = MPI_Wtime() - start;
  MPI_Allreduce(MPI_IN_PLACE, &taken, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return taken;
}

double median_seconds(std::size_t kib, double seconds, int rank) {
  constexpr std::size_t fewest = 3;
  std::vector<float> values(kib * 1024 / sizeof(float));
  for (std::size_t turn = 0; turn < fewest; ++turn) time_once(values, rank);
  std::vector<double> times;
  for (double total = 0; total < seconds || times.size() < fewest; total += times.back())
    times.push_back(time_once(values, rank));
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int i = 2; i < argc; ++i) {
    const double median = median_seconds(std::atol(argv[i]), std::atof(argv[1]), rank);
    if (rank == 0)
      std::printf("%s%g%s", i == 2 ? "[" : ", ", median * 1e6, i + 1 == argc ? "]\n" : "");
  }
  MPI_Finalize();
}
