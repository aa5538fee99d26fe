# scripts/fuzz builds the fuzzer itself. Its entry points are compiled here only to be checked.
tutti_test(fuzz SOURCES entry.cpp prompt.cpp readers.cpp replay.cpp LINK tutti_io tutti_repl)
target_compile_definitions(fuzz_test PRIVATE SEEDS="${CMAKE_CURRENT_SOURCE_DIR}/seeds")
