# <tutti/eigen.hpp> has a program of its own, so that no other test has to compile Eigen.
tutti_test(eigen SOURCES eigen_test.cpp LINK tutti::tutti Eigen3::Eigen)
