find_package(PkgConfig REQUIRED)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)

tutti_layer(repl USES master OWN_FLAGS SOURCES
  language/evaluator.cpp language/invocation.cpp language/layer_ops.cpp language/mistake.cpp
  language/operands.cpp language/ops.cpp language/parser.cpp language/session.cpp
  language/statements.cpp language/tokens.cpp language/value.cpp
  commands/check.cpp commands/comparison.cpp commands/copies.cpp commands/define.cpp
  commands/files.cpp commands/inside.cpp commands/listings.cpp commands/look.cpp
  commands/placement.cpp commands/probes.cpp commands/specs.cpp commands/table.cpp
  commands/variables.cpp commands/watched.cpp
  completion.cpp doctor.cpp editor.cpp history.cpp repl.cpp)
target_link_libraries(tutti_repl PRIVATE PkgConfig::libedit)
target_compile_definitions(tutti_repl PRIVATE TUTTI_VERSION="${PROJECT_VERSION}")
set_target_properties(tutti_repl PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
# It waits for a person, so it is built for a quick build.
target_compile_options(tutti_repl PRIVATE $<$<CONFIG:Release,RelWithDebInfo>:-Og>)
