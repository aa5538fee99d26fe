// The loader of each data set. datasets.cpp picks one by the name that --dataset gives.
#pragma once

#include "datasets.hpp"

namespace tutti::app {

inline bool wants_test(const TrainOptions& options) { return options.validate || options.predict; }

Dataset load_mnist(Team& team, const TrainOptions& options);
Dataset load_fashion_mnist(Team& team, const TrainOptions& options);
Dataset load_cifar10(Team& team, const TrainOptions& options);
Dataset load_cifar100(Team& team, const TrainOptions& options);
Dataset load_archive(Team& team, const TrainOptions& options);
Dataset synthetic_cifar(Team& team, const TrainOptions& options);
Dataset synthetic_tokens(Team& team, const TrainOptions& options);

}  // namespace tutti::app
