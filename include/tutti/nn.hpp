// Neural networks: named parameters, layers, optimizers and checkpoints. See docs/training.md.
#pragma once

#include "tutti/nn/batches.hpp"
#include "tutti/nn/checkpoint.hpp"
#include "tutti/nn/layers.hpp"
#include "tutti/nn/mixture.hpp"
#include "tutti/nn/module.hpp"
#include "tutti/nn/optimizer.hpp"
