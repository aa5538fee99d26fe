// The main function of every test program.
#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <cstdlib>

int main(int argc, char** argv) {
  setenv("TUTTI_VERIFY_GRAPHS", "1", 0);  // Programs that a test starts inherit it too.
  setenv("TUTTI_POISON_MEMORY", "1", 0);
  return doctest::Context(argc, argv).run();
}
