tutti_layer(compile USES core SOURCES
  default_updates.cpp definition.cpp graph/dim.cpp flops.cpp graph/inference.cpp schedule/layout.cpp schedule/lifetimes.cpp
  graph/node.cpp graph/origin.cpp graph/print.cpp registry.cpp schedule/scheduler.cpp schedule/rounds.cpp
  ops/combine.cpp ops/elementwise.cpp ops/grad.cpp ops/indexing.cpp ops/kernel.cpp ops/leaves.cpp
  ops/images.cpp ops/matmul.cpp ops/parts.cpp ops/recurrence.cpp ops/reduction.cpp ops/reshape.cpp
  ops/placing.cpp ops/routing.cpp
  passes/channels_last.cpp passes/differentiate.cpp passes/fuse.cpp passes/givens.cpp graph/graph.cpp
  passes/lower.cpp passes/place.cpp passes/route_rows.cpp passes/shard_updates.cpp passes/simplify.cpp
  passes/recompute.cpp passes/rectified_pooling.cpp passes/stages.cpp)
