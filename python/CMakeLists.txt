# The Python package. In the build folder it is laid out under python/site, where tests import it.
# pip builds it through pyproject.toml, with the library and the command inside it.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir COMMAND_ERROR_IS_FATAL ANY
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 3 CONFIG REQUIRED)

set(site ${CMAKE_CURRENT_BINARY_DIR}/site)
file(MAKE_DIRECTORY ${site}/tutti)
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} tutti/*)
list(FILTER entries EXCLUDE REGEX __pycache__)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${entry} ${site}/${entry} SYMBOLIC)
endforeach()

# With its back end in a package of its own, nanobind keeps to the stable ABI of Python 3.10.
# Its name on PyPI becomes a macro, in which clang-tidy would take a hyphen for a minus.
nanobind_add_module(tutti_python BACKEND_MODULE nanobind_backend BACKEND_PYPI nanobind_backend
  NB_SUPPRESS_WARNINGS NOMINSIZE
  src/arrays.cpp src/convert.cpp src/debugging.cpp src/exprs.cpp src/files.cpp src/function.cpp
  src/image_ops.cpp src/module.cpp src/nn_layers.cpp src/nn_module.cpp src/nn_optimizers.cpp
  src/nn_training.cpp src/ops.cpp src/running.cpp src/team.cpp src/user_code.cpp)
tutti_configure(tutti_python)
target_include_directories(tutti_python PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(tutti_python PRIVATE TUTTI_VERSION="${PROJECT_VERSION}")
target_compile_options(tutti_python PRIVATE $<$<CONFIG:Release>:-O1>)  # It only translates.
target_precompile_headers(tutti_python PRIVATE src/bind.hpp)
target_link_libraries(tutti_python PRIVATE tutti::tutti)
set_target_properties(tutti_python PROPERTIES UNITY_BUILD OFF OUTPUT_NAME _core
  LIBRARY_OUTPUT_DIRECTORY ${site}/tutti INSTALL_RPATH $ORIGIN/lib)

set(stubs ${site}/tutti/_core/__init__.pyi ${site}/tutti/_core/_nn.pyi)
nanobind_add_stub(tutti_python_stubs MODULE tutti._core RECURSIVE INCLUDE_PRIVATE
  PYTHON_PATH ${site} OUTPUT_PATH ${site}/tutti OUTPUT ${stubs}
  PATTERN_FILE ${CMAKE_CURRENT_SOURCE_DIR}/stub_patterns.txt DEPENDS tutti_python)

if(SKBUILD)
  install(TARGETS tutti_python LIBRARY DESTINATION .)
  install(FILES ${stubs} DESTINATION _core)
endif()

# One test for each file, so that they run side by side.
if(TUTTI_BUILD_TESTS)
  file(GLOB_RECURSE tests CONFIGURE_DEPENDS tests/test_*.py)
  foreach(test IN LISTS tests)
    string(REGEX REPLACE ".*/test_(.*)\\.py" "python_\\1" name ${test})
    add_test(NAME ${name} COMMAND ${Python_EXECUTABLE} -m pytest -q -p no:cacheprovider ${test})
    # Without PyTorch its tests are not collected, and pytest then returns 5.
    set_tests_properties(${name} PROPERTIES TIMEOUT 1200 SKIP_RETURN_CODE 5 ENVIRONMENT
      "PYTHONPATH=${site};PYTHONDONTWRITEBYTECODE=1;TUTTI_BUILD_DIR=${PROJECT_BINARY_DIR}")
  endforeach()
endif()
