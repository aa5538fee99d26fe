tutti_layer(compile USES core SOURCES
  default_updates.cpp definition.cpp flops.cpp registry.cpp replication.cpp requirements.cpp
  graph/dim.cpp graph/formula.cpp graph/graph.cpp graph/inference.cpp graph/node.cpp
  graph/origin.cpp graph/print.cpp graph/scan_body.cpp
  ops/all_to_all.cpp ops/combine.cpp ops/convolution.cpp ops/cumprod.cpp ops/einsum.cpp
  ops/elementwise.cpp ops/grad.cpp ops/indexing.cpp ops/kernel.cpp ops/leaves.cpp
  ops/linear_algebra.cpp ops/math.cpp ops/matmul.cpp ops/multi_index.cpp ops/placement.cpp
  ops/pooling.cpp ops/rearranging.cpp ops/recurrence.cpp ops/reduction.cpp ops/reshape.cpp
  ops/resize.cpp ops/sampling.cpp ops/scatter.cpp ops/slicing.cpp ops/sorting.cpp ops/windows.cpp
  ops/attention.cpp ops/cross_entropy.cpp ops/normalization.cpp ops/recurrence_kernel.cpp
  ops/scan.cpp ops/scan_gradient.cpp ops/scan_tracer.cpp ops/fused.cpp ops/linear_cross_entropy.cpp
  passes/assign_placements.cpp passes/sink_transposes.cpp passes/differentiate.cpp passes/fuse.cpp
  passes/givens.cpp passes/lower.cpp passes/lower_all_to_all.cpp passes/lower_op.cpp
  passes/pipeline.cpp passes/relu_pooling.cpp passes/recompute_activations.cpp
  passes/rematerialize.cpp passes/row_sharding.cpp passes/shard_updates.cpp passes/simplify.cpp
  passes/split_reductions.cpp passes/stages.cpp passes/compile_scans.cpp passes/sparse_lookups.cpp
  passes/untouched_rows.cpp passes/verify.cpp passes/attention_dropout.cpp
  passes/fusion_groups.cpp passes/mixed_precision.cpp passes/pad_products.cpp passes/strided_view.cpp
  passes/merge_exchanges.cpp passes/merge_losses.cpp passes/scatter_in_place.cpp
  passes/fuse_biases.cpp passes/inline_producers.cpp passes/flash_attention.cpp
  passes/select_halves.cpp
  schedule/in_place.cpp schedule/layout.cpp schedule/lifetimes.cpp schedule/print.cpp
  schedule/multi_tensor.cpp schedule/rounds.cpp schedule/scheduler.cpp schedule/step_work.cpp
  partition/elementwise_nest.cpp partition/hazards.cpp partition/loop_nest.cpp
  partition/partition.cpp partition/shared_plan.cpp)
