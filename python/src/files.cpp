// The functions of io.hpp.
#include "python/src/team.hpp"

namespace tutti::python {
namespace {

using Path = std::filesystem::path;

struct Reservation {
  std::optional<FileReservation> held;
};

}  // namespace

void bind_files(nb::module_& module) {
  module.def("load_npy", without_gil(load_npy), "path"_a, "halves"_a = "widen",
             "Reads a file of NumPy's.");
  module.def("map_npy", without_gil(map_npy), "path"_a, "halves"_a = "widen",
             "Maps a file of NumPy's, which may be larger than memory. Writes do not reach it.");
  module.def("save_npy", without_gil(save_npy), "path"_a, "array"_a,
             "Saves atomically: a failure leaves any earlier file whole.");
  module.def("load_npz",
             without_gil([](const Path& path,
                            const std::optional<std::function<bool(const std::string&)>>& wanted,
                            Halves halves) {
               return wanted ? load_npz_if(path, *wanted, halves) : load_npz(path, halves);
             }),
             "path"_a, "wanted"_a = nb::none(), "halves"_a = "widen",
             "Reads an archive of NumPy's, or only the arrays whose names `wanted` accepts.");
  module.def("save_npz", without_gil(save_npz), "path"_a, "arrays"_a, "Saves atomically.");
  module.def("load_safetensors", without_gil(load_safetensors), "path"_a, "halves"_a = "widen",
             "Reads a file, a sharded model's index, or a folder. Half precision becomes "
             "float32, unless `halves` is 'keep'.");
  module.def("map_safetensors", without_gil(map_safetensors), "path"_a, "halves"_a = "widen",
             "Like load_safetensors, but leaves the elements in the file.");
  module.def("save_safetensors", without_gil(save_safetensors), "path"_a, "arrays"_a,
             "Saves atomically.");
  module.def("load_weights", without_gil(load_weights), "path"_a,
             "Reads npz or safetensors, whichever the file holds.");
  module.def("files_of_weights", without_gil(files_of_weights), "path"_a,
             "Returns the files that load_weights would read.");
  module.def("load_idx", without_gil(load_idx), "path"_a,
             "Reads MNIST's format, plain or gzipped.");
  module.def("load_idx_into", without_gil([](const Path& path, Team& team) {
               return load_idx_into(path, [&](DType dtype, Shape shape) {
                 return team.data(dtype, std::move(shape));
               });
             }),
             "path"_a, "team"_a, "The same, straight into the team's shared memory.");
  module.def("load_cifar", without_gil([](const Path& path, int classes) {
               const CifarBatch batch = load_cifar(path, classes);
               return std::pair(batch.images, batch.labels);
             }),
             "path"_a, "classes"_a = 10,
             "Reads the images and labels in one file of CIFAR's binary version.");

  nb::class_<Reservation>(module, "FileReservation",
                          "Checks at the start of a long job that a file can be saved, and keeps "
                          "other jobs from reserving it.")
      .def("__init__", adapt([](Reservation* self, const Path& path) {
             new (self) Reservation{FileReservation(path)};
           }),
           "path"_a)
      .def(
          "close", [](Reservation& self) { self.held.reset(); }, "Ends the reservation.")
      .def("__enter__", adapt([](const nb::handle& self) {
             return Typed<"tutti._core.FileReservation">{nb::borrow(self)};
           }))
      .def("__exit__", [](Reservation& self, const nb::args&) { self.held.reset(); });
}

}  // namespace tutti::python
