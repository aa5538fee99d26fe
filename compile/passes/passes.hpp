// The compiler's passes. Each makes a new graph from an old one. pipeline.cpp lists them in the
// order in which they run, and TUTTI_DUMP_GRAPHS=1 prints the graph after each.
//
// In the examples, x has `rows`, and w is a variable.
#pragma once

#include <span>

#include "compile/graph/graph.hpp"
#include "tutti/function.hpp"

namespace tutti::detail {

// Puts each given's replacement in place of its placeholder.
//   before: sum(p), given p := x * 2
//   after:  sum(identity(x * 2))
Graph apply_givens(const Graph& graph, std::span<const Given> givens);

// Sets Attributes::stage for a pipeline. A graph without end_stage is left as it is.
//   before: exp(end_stage(tanh(x))) * sqrt(w)
//   after:  tanh is in stage 0; end_stage, exp, the product and sqrt(w) are in stage 1
Graph assign_stages(Graph graph);
int count_stages(const Graph& graph);  // Once they are assigned.

// Turns the graph that the user wrote for one device into the one that every rank runs on its own
// rows. An op that reduces over the rows gets a collective, one that mixes them gets gathers
// (row_sharding.hpp), and `grad` becomes the backward pass.
// No combine, global, per_piece, end_stage or grad is left. Random ops and kernels are numbered.
//   before: matmul(transpose(x), x) / extent(rows)
//   after:  collective(matmul(transpose(x), x); sum) / extent(team rows)
Graph lower(const Graph& graph, bool for_gpus = false, bool autocast = false);

// Gathers each output that still has rows. Refuses any other that differs between micro-batches.
//   before: exp(x) : f32[rows]
//   after:  collective(exp(x); gather) : f32[team rows]
Graph gather_outputs(Graph graph);

// Users' images are [N, C, H, W], and convolutions work on [N, H, W, C]. This moves the transposes
// between the two past the ops in between, until they meet and cancel.
//   before: conv(to_nhwc(relu(to_nchw(conv(a, w1)))), w2)
//   after:  conv(relu(conv(a, w1)), w2)
Graph keep_channels_last(Graph graph);
// The same for attention, which has the heads after the positions, and so for what lies between it
// and the linear layers, such as a rotary embedding.
Graph keep_heads_last(Graph graph);

// Has attention draw its dropout as it goes, forward and backward, so that no mask is stored.
//   before: attention(q, k, v, uniform)
//   after:  attention(q, k, v), with the number of that random op
Graph draw_in_attention(Graph graph);

// Has the op that makes a linear layer's cross entropy and its gradients give the losses too, so
// that the logits are computed once.
//   before: l = linear_cross_entropy(x, w);  _, dx, dw = linear_cross_entropy(x, w, dl)
//   after:  l, dx, dw = linear_cross_entropy(x, w, dl)
Graph merge_losses(Graph graph, bool for_gpus);

// Computes bf16 and f16 values in f32, but for products, which take bf16 and accumulate in f32.
// With `autocast`, the products of f32 values take bf16 too.
//   before: relu(matmul(x, w) + b), in f32 with autocast
//   after:  relu(f32(matmul(bf16(x), bf16(w))) + b)
Graph mix_precision(Graph graph, bool autocast);

// Pads the long axes of bf16 matmuls with zeros, to a multiple of 8. On others, such as GPT-2's
// vocabulary, cuBLAS is several times slower.
//   before: matmul(x, w) : [rows, 50257]
//   after:  slice(matmul(x, concatenate(w, zeros))) : [rows, 50257]
Graph pad_products(Graph graph);

// Leaves only the reductions and cumsums that a device can do: over adjacent axes, and within one
// micro-batch.
//   before: sum(x; axes [0, 2], over the team)
//   after:  collective(sum(sum(x; axes [2]); axes [0]); sum)
Graph split_reductions(const Graph& graph);

// Sorts the rows that an all_to_all sends, by expert, and keeps the padding of each expert's rows
// out of whatever reduces over them.
//   before: h = dispatch(x);               sum(h);                  retrieve(h)
//   after:  h = dispatch(take(x, order));  sum(where(mask, h, 0));  take(retrieve(h), back)
Graph lower_all_to_all(const Graph& graph);

// Computes the gradient of a look-up only in the rows that it touched. The ranks then exchange
// those, and no table. If the update leaves the other rows alone, as SGD and Adagrad do, so does
// this.
//   before: w - rate * all_reduce(scatter_add(dy, ids))
//   after:  i, g = coalesce(gather(ids), gather(dy));  replace_rows(w, i, take(w, i) - rate * g)
Graph sparsify_lookups(Graph graph);

// For a call that must leave its variables as they are, makes a whole table of each such update.
//   before: replace_rows(w, i, rows)
//   after:  where(scatter_add(1, i) > 0, scatter_add(rows, i), w)
Graph expand_row_updates(Graph graph);

// Drops ops that do nothing, folds fills and transposes, and merges common subexpressions.
//   before: matmul(x * 1, transpose(w)) + matmul(identity(x), transpose(w))
//   after:  y = matmul(x, w; NT);  y + y
Graph simplify(const Graph& graph);

// Has a batch norm exchange its statistics once, and not its mean and then its variance. The raw
// moments are f64, and so cancel by less than the rounding of x. A bf16 is summed in a single pass.
// With `in_f32_too`, each rank first centres an f32 on its own mean.
//   before: c = all_reduce(sum(x)) / n;  all_reduce(sum(x - c));  all_reduce(sum((x - c)²))
//   after:  t1, t2 = all_reduce(sum(x), sum(x²));  c = t1 / n;  t1 - n c;  t2 - c (2 t1 - n c)
Graph merge_exchanges(Graph graph, bool in_f32_too);

// Drops what no one reads of each scan's results, and the part of its body that only those need.
// Then runs the passes on that body.
//   before: h, hs, saved = scan(h0, xs);  sum(h)
//   after:  h = scan(h0, xs), with its step fused;  sum(h)
Graph compile_scans(Graph graph, bool optimize);

// Merges a relu that is only pooled into the pooling, and likewise their gradients. Apart, each
// would be one more trip through the largest values of a network. Needs a simplified graph.
//   before: r = relu(a);  pool(r);  where(0 < r, pool_gradient(r, dy), 0)
//   after:  relu_pool(a);  relu_pool_gradient(a, dy)
Graph fuse_relu_into_pooling(Graph graph);

// Adds a look-up's gradient straight into the table's other gradient, as that of a tied embedding,
// so that there is no second table.
//   before: matmul(dy, h; TN) + scatter_add(dx, ids)
//   after:  scatter_add(dx, ids, matmul(dy, h; TN))
Graph scatter_in_place(Graph graph);

// Has cuBLAS add a bias, if the sum goes straight to bf16 and so would take a kernel of its own.
//   before: bf16(f32(matmul(x, w)) + b)
//   after:  matmul(x, w, bf16(b))
Graph fuse_biases(Graph graph);

// Has attention's gradient start from what the forward pass has found. If one linear layer has made
// q, k and v, it reads them where they lie and writes their gradients likewise, so nothing is
// copied.
//   before: attention(slice(h), slice(h), slice(h));  ...  concatenate(dq, dk, dv)
//   after:  y, statistics = attention(h);  ...  dh = attention(h, dy, y, statistics)
Graph use_flash_attention(Graph graph);

// Turns a concatenation of two halves, as in a rotary embedding, into ops that can be fused.
//   before: concatenate(-b, a) * sin
//   after:  where([true, false], broadcast(-b), broadcast(a)) * sin
Graph select_halves(Graph graph);

// Shards large updates over the ranks, as ZeRO does: each rank reduces and updates only its own
// shard of a variable. The ranks must share one copy of it, so that nothing is left to all-gather.
//   before: w - rate * all_reduce(g)
//   after:  shard(w) - rate * shard(reduce_scatter(g))
Graph shard_updates(const Graph& graph);

// Has the backward pass make again the masks, casts and activation functions that it reads, so that
// they are not kept for it. For CPUs.
//   before: a = gelu(h);  matmul(a, w);  ...  matmul(a, dy; TN);  gelu_gradient(h, da)
//   after:  a = gelu(h);  matmul(a, w);  ...  matmul(gelu(h), dy; TN);  gelu_gradient(h, da)
Graph recompute_activations(Graph graph);

// Gives each elementwise user of a few cheap ops its own copy of those, and so does each slice.
// Fusion then computes them again, which costs less than to store their result and read it back.
//   before: c = x - mean;  sum(c * c);  c / deviation
//   after:  c1 = x - mean;  sum(c1 * c1);  c2 = x - mean;  c2 / deviation
Graph rematerialize(Graph graph);

// For GPUs, whose time goes to moving bytes: where fusion would store a value for other loops, has
// those compute it again, if that moves fewer bytes and keeps no more for the backward pass.
//   before: s = sigmoid(h);  h * s;  ...  dy * s * (1 + h * (1 - s))
//   after:  s1 = sigmoid(h);  h * s1;  ...  s2 = sigmoid(h);  dy * s2 * (1 + h * (1 - s2))
Graph inline_producers(Graph graph);

enum class Fusing : std::uint8_t { none, usual, for_gpus };  // With `none`, each op stays a step.

// Turns every elementwise op, view and fill into an op::Fused. It makes as few as it can, with the
// reductions among them (fusion_groups.hpp).
//   before: sum(relu(x + broadcast(w)); axes [0])
//   after:  add+relu+sum(x, w)
Graph fuse(const Graph& graph, Fusing fusing);
bool needs_fusing(const Node& node);          // Whether it is an elementwise op, a view or a fill.
bool is_fusable_reduction(const Node& node);  // Whether a fused loop can do it as it goes.

// Sets the Placement of every node and output, for a pipeline or a mixture of experts. Wherever a
// value is needed on ranks that do not compute it, it inserts an op::Transfer.
//   before: h = tanh(x), in stage 0;  exp(h), in stage 1
//   after:  h = tanh(x), on stage 0;  exp(transfer(h)), on stage 1
Graph assign_placements(Graph graph, int stages);
// Whether each rank writes its own rows of this output straight into the caller's result.
bool gathers_into_result(const Graph& graph, const GraphOutput& output);

}  // namespace tutti::detail
