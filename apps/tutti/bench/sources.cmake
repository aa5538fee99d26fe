target_sources(tutti_command PRIVATE
  bench/calls.cpp bench/cases.cpp bench/collectives.cpp bench/fma.cpp bench/futex.cpp bench/json.cpp
  bench/machine.cpp bench/placement.cpp bench/runs.cpp bench/table.cpp bench/timing.cpp
  bench/training.cpp bench_command.cpp)
# The peak is the machine's in every kind of build.
set_source_files_properties(bench/fma.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")
set_source_files_properties(bench/json.cpp PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(bench/fma.cpp bench/json.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
