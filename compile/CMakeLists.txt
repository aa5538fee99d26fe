tutti_layer(compile USES core SOURCES
  default_updates.cpp definition.cpp flops.cpp registry.cpp replication.cpp requirements.cpp
  graph/dim.cpp graph/graph.cpp graph/inference.cpp graph/node.cpp graph/origin.cpp graph/print.cpp
  ops/all_to_all.cpp ops/combine.cpp ops/elementwise.cpp ops/grad.cpp ops/images.cpp
  ops/indexing.cpp ops/kernel.cpp ops/leaves.cpp ops/matmul.cpp ops/placement.cpp
  ops/recurrence.cpp ops/reduction.cpp ops/reshape.cpp ops/slicing.cpp
  ops/cumprod.cpp ops/einsum.cpp ops/math.cpp ops/rearranging.cpp ops/sampling.cpp ops/scatter.cpp
  ops/linear_algebra.cpp ops/multi_index.cpp ops/sorting.cpp
  passes/channels_last.cpp passes/differentiate.cpp passes/fuse.cpp passes/givens.cpp
  passes/lower.cpp passes/lower_all_to_all.cpp passes/lower_op.cpp
  passes/pipeline.cpp passes/assign_placements.cpp
  passes/relu_pooling.cpp passes/rematerialize.cpp passes/shard_updates.cpp passes/simplify.cpp
  passes/row_sharding.cpp passes/split_reductions.cpp passes/stages.cpp passes/verify.cpp
  schedule/layout.cpp schedule/lifetimes.cpp schedule/print.cpp schedule/rounds.cpp
  schedule/scheduler.cpp)
