find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)

add_executable(tutti_command
  datasets.cpp evaluate.cpp flags.cpp models.cpp outputs.cpp predict_command.cpp report.cpp
  resume.cpp signals.cpp step_log.cpp train.cpp trainer.cpp usage.cpp weights.cpp
  breakpoints.cpp hosts.cpp loop.cpp main.cpp bench_command.cpp repl_command.cpp train_command.cpp
  bench/calls.cpp bench/cases.cpp bench/collectives.cpp bench/cores.cpp bench/fma.cpp
  bench/json.cpp bench/machine.cpp bench/placement.cpp bench/runs.cpp bench/table.cpp
  bench/timing.cpp bench/training.cpp
  data/archive.cpp data/folder.cpp data/published.cpp data/source.cpp data/synthetic.cpp
  zoo/convolutional.cpp zoo/perceptrons.cpp zoo/recurrent.cpp zoo/residual.cpp zoo/samples.cpp)
target_include_directories(tutti_command PRIVATE . ${PROJECT_SOURCE_DIR})
tutti_configure(tutti_command)
tutti_share_header(tutti_command tutti_core)
set_target_properties(tutti_command PROPERTIES
  OUTPUT_NAME tutti RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_compile_definitions(tutti_command PRIVATE TUTTI_VERSION="${PROJECT_VERSION}")
target_link_libraries(tutti_command PRIVATE
  tutti::tutti Boost::headers CLI11::CLI11 nlohmann_json::nlohmann_json PkgConfig::libisal)
# These run once, and their libraries are slow to optimise.
set_source_files_properties(flags.cpp report.cpp bench/json.cpp PROPERTIES
  COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
# The loops that measure the machine's peak must be optimised in every kind of build.
set_source_files_properties(bench/fma.cpp PROPERTIES
  COMPILE_OPTIONS "-O2;-ffp-contract=fast" SKIP_PRECOMPILE_HEADERS ON)
