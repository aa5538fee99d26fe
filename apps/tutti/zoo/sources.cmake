target_sources(tutti_command PRIVATE
  zoo/convolutional.cpp zoo/perceptrons.cpp zoo/recurrent.cpp zoo/residual.cpp zoo/samples.cpp)
