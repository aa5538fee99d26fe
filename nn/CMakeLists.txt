tutti_layer(nn
  SOURCES attention.cpp average.cpp batches.cpp checkpoint.cpp gradients.cpp images.cpp init.cpp
    linear.cpp mixture.cpp module.cpp normalization.cpp optimizer.cpp progress.cpp rules.cpp
    schedule.cpp sequences.cpp weights.cpp
  USES master)
