/* Differentiable operations. Each leaves its inputs as they are, and returns a tensor that belongs to the
 * innermost open scope. On replicated and local tensors each is local, and a result is OLK_LOCAL if an input
 * is. On sharded and partial ones it is collective over their axis: see sharding.h.
 *
 * Arithmetic takes f32 or bf16, the same for all operands, and accumulates in f32. Ids, targets, positions
 * and documents may have any integer dtype. Any dimension may be empty. */
#ifndef OARLOCK_OPS_H
#define OARLOCK_OPS_H

#include "oarlock/tensor.h"

/* Views share their input's memory where they can, and take any dtype. A negative axis counts from the end.
 */

/* The same elements in another shape. One size may be -1, for whatever remains. */
#define olk_reshape(...) olk_reshape_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_reshape_at(OLK_SITE, olk_tensor *input, olk_shape shape);

/* Indexes `first` to `first + count - 1` along an axis. */
#define olk_slice(...) olk_slice_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_slice_at(OLK_SITE, olk_tensor *input, int axis, int64_t first, int64_t count);

/* Swaps two axes. */
#define olk_transpose(...) olk_transpose_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_transpose_at(OLK_SITE, olk_tensor *input, int axis, int other_axis);

/* Converts between any two dtypes. Floats round to the nearest float, and toward zero to an integer, which
 * saturates. A gradient flows only between f32 and bf16. */
#define olk_cast(...) olk_cast_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_cast_at(OLK_SITE, olk_tensor *input, olk_dtype dtype);

/* `first`, then `more`, along an axis; their other sizes are equal. The result has room to grow, and the
 * first append to it, or to a slice of it that reaches its end, copies only `more` into that room. A KV cache
 * therefore grows in time linear in its length, and in at most a quarter more memory. */
#define olk_append(...) olk_append_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_append_at(OLK_SITE, olk_tensor *first, olk_tensor *more, int axis);

/* `count` tensors, at least one, end to end along an axis. They have one dtype, which may be any, and their
 * other sizes are equal. */
#define olk_concatenate(...) olk_concatenate_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_concatenate_at(OLK_SITE, int count, olk_tensor *const *inputs, int axis);

/* The next two take an input of any dtype. Indexes run from 0 to the axis's size less one. Any other is an
 * error, and checking for one waits for the device unless the indexes came from the host or olk_argmax. */

/* Picks one element for each index: along axis 1, result[i, j, k] = input[i, indexes[i, j, k], k]. The result
 * is shaped as `indexes`, which has the input's dimensions and is no larger along the other axes. */
#define olk_gather(...) olk_gather_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_gather_at(OLK_SITE, olk_tensor *input, int axis, olk_tensor *indexes);

/* Picks one slice for each index: along axis 1, result[i, j, k] = input[i, indexes[j], k]. `indexes` may have
 * any shape, which takes the axis's place in the result's, as in NumPy's take. */
#define olk_index_select(...) olk_index_select_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_index_select_at(OLK_SITE, olk_tensor *input, int axis, olk_tensor *indexes);

/* Arithmetic and layers. */

/* a + b, which broadcast as maths.h describes. */
#define olk_add(...) olk_add_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_add_at(OLK_SITE, olk_tensor *a, olk_tensor *b);

/* a [..., m, k] times b [..., k, n], as NumPy's matmul: the leading dimensions broadcast, and a vector [k] is
 * a row on the left and a column on the right, which the result lacks. */
#define olk_matmul(...) olk_matmul_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_matmul_at(OLK_SITE, olk_tensor *a, olk_tensor *b);

/* input [..., in] times the transpose of weight [out, in], plus bias [out] unless that is NULL. */
#define olk_linear(...) olk_linear_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_linear_at(OLK_SITE, olk_tensor *input, olk_tensor *weight, olk_tensor *bias);

/* `count` linear layers on one input, as for Q, K and V. `biases`, or any of them, may be NULL.
 *
 * Layers share one matmul if their weights are consecutive parameters of a block, or of a model with no
 * blocks, and so are their biases. Their outputs are then views of one array, which lasts as long as any of
 * them. */
#define olk_linear_many(...) olk_linear_many_at(OLK_HERE, __VA_ARGS__)
OLK_API void olk_linear_many_at(OLK_SITE, olk_tensor *input, int count, olk_tensor *const *weights,
                                olk_tensor *const *biases, olk_tensor **outputs);

/* The rows of table [entries, features] that ids [...] name, as [..., features]. */
#define olk_embedding(...) olk_embedding_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_embedding_at(OLK_SITE, olk_tensor *table, olk_tensor *ids);

/* The same, but row `padding_id` gets no gradient from this lookup. -1 names no row. */
#define olk_embedding_padded(...) olk_embedding_padded_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_embedding_padded_at(OLK_SITE, olk_tensor *table, olk_tensor *ids, int64_t padding_id);

/* Norms over the last dimension, which is the shape of `weight` and `bias`. `bias` may be NULL. */
#define olk_rms_norm(...) olk_rms_norm_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_rms_norm_at(OLK_SITE, olk_tensor *input, olk_tensor *weight, double epsilon);
#define olk_layer_norm(...) olk_layer_norm_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_layer_norm_at(OLK_SITE, olk_tensor *input, olk_tensor *weight, olk_tensor *bias,
                                      double epsilon);

/* The same norms of input + addend, two tensors of one shape, in one pass: a residual connection and the norm
 * that follows it. `sum` receives their sum, unless it is NULL. */
#define olk_add_rms_norm(...) olk_add_rms_norm_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_add_rms_norm_at(OLK_SITE, olk_tensor *input, olk_tensor *addend, olk_tensor *weight,
                                        double epsilon, olk_tensor **sum);
#define olk_add_layer_norm(...) olk_add_layer_norm_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_add_layer_norm_at(OLK_SITE, olk_tensor *input, olk_tensor *addend, olk_tensor *weight,
                                          olk_tensor *bias, double epsilon, olk_tensor **sum);

/* Rotary position embedding of input [batch, tokens, heads, head_dim]: elements i and i + head_dim / 2 turn
 * by the f32 product of the position and frequencies[i]. `frequencies` is f32 [head_dim / 2] and gets no
 * gradient. `positions` is [batch, tokens], or NULL for 0, 1, 2... in each sequence. */
#define olk_rope(...) olk_rope_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_rope_at(OLK_SITE, olk_tensor *input, olk_tensor *frequencies, olk_tensor *positions);

/* Replaces two tensors with their olk_rope, and releases the handles that it replaces. A result takes over
 * its input's memory if no other tensor shares those elements, so no other tensor ever changes. Queries and
 * keys from one olk_linear_many are then rotated in one pass, provided that the handles which they were
 * reshaped from have been released. `positions` may be NULL. */
#define olk_rope_in_place(...) olk_rope_in_place_at(OLK_HERE, __VA_ARGS__)
OLK_API void olk_rope_in_place_at(OLK_SITE, olk_tensor **query, olk_tensor **key, olk_tensor *frequencies,
                                  olk_tensor *positions);

/* For olk_attention. */
typedef struct olk_attention_options {
    size_t size;
    double scale;          /* of the scores; 0 means 1 / sqrt(head_dim) */
    int64_t window;        /* sliding window: the keys that a query sees, its own included; 0 means all */
    olk_tensor *documents; /* [batch, keys], or NULL; a query sees only keys with its own key's id */
} olk_attention_options;
#define OLK_ATTENTION_OPTIONS_INIT OLK_INIT(olk_attention_options)

/* Causal attention, in memory linear in the sequence length. `query` and the result are [batch, queries,
 * heads, head_dim]; `key` and `value` are [batch, keys, kv_heads, head_dim]. kv_heads divides heads, as in
 * grouped-query attention (GQA), and head_dim is at most 256. The queries are the sequence's last tokens, so
 * keys >= queries. `options` may be NULL. */
#define olk_attention(...) olk_attention_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_attention_at(OLK_SITE, olk_tensor *query, olk_tensor *key, olk_tensor *value,
                                     const olk_attention_options *options);

/* GELU, by the error function and by the tanh approximation that GPT-2 uses. */
#define olk_gelu(...) olk_gelu_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_gelu_at(OLK_SITE, olk_tensor *input);
#define olk_gelu_tanh(...) olk_gelu_tanh_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_gelu_tanh_at(OLK_SITE, olk_tensor *input);

/* gate * sigmoid(gate) * up, for two tensors of one shape. */
#define olk_swiglu(...) olk_swiglu_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_swiglu_at(OLK_SITE, olk_tensor *gate, olk_tensor *up);

/* Zeroes elements with a probability in [0, 1) and scales the rest to keep the mean; inside olk_evaluate, or
 * after olk_inference_begin, it does nothing. The first dimension is the batch's samples. The mask depends
 * only on the seed, the step, the block, `label`, the sample's index in the global batch and the element's
 * index in the sample, so give each dropout in a block its own label. A replicated input's samples count from
 * 0 on every rank. */
#define olk_dropout(...) olk_dropout_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_dropout_at(OLK_SITE, olk_tensor *input, double probability, const char *label);

/* A loss is an f32 tensor of two values: a sum, and the count of its terms. Over local or sharded samples, or
 * sharded classes, it is OLK_PARTIAL. The optimizer divides by the count over all micro-batches and ranks. */

/* A target that adds to neither the sum nor the count, as any negative one. */
#define OLK_IGNORE (-100)

/* The loss of logits [..., classes] against targets [...]. */
#define olk_cross_entropy(...) olk_cross_entropy_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_cross_entropy_at(OLK_SITE, olk_tensor *logits, olk_tensor *targets);

/* The loss of olk_linear(input, weight, NULL), a chunk of rows at a time so that all the logits never exist
 * at once, and are never gathered. Reading it before olk_backward costs a second pass over the logits. For
 * either loss, that is collective if the classes are sharded. */
#define olk_linear_cross_entropy(...) olk_linear_cross_entropy_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_linear_cross_entropy_at(OLK_SITE, olk_tensor *input, olk_tensor *weight,
                                                olk_tensor *targets);

/* The log-probability of each target under the softmax of olk_linear(input, weight, NULL): f32 in the shape
 * of `targets`, and 0 where a target is negative. Forward and backward each make the logits a chunk of rows
 * at a time. If the classes are sharded, the result is OLK_PARTIAL along their axis, and both are collective
 * over it. */
#define olk_linear_log_probs(...) olk_linear_log_probs_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_linear_log_probs_at(OLK_SITE, olk_tensor *input, olk_tensor *weight,
                                            olk_tensor *targets);

/* Adds the gradient of a loss's sum to the parameters that it came from, adds the loss to the step's, and
 * empties the tape: a second backward needs a new forward. Errors are the job's. */
#define olk_backward(...) olk_backward_at(OLK_HERE, __VA_ARGS__)
OLK_API void olk_backward_at(OLK_SITE, olk_tensor *loss);

/* The same from any tensor, given its `gradient` of the same shape and dtype. The step's loss is unchanged.
 */
#define olk_backward_from(...) olk_backward_from_at(OLK_HERE, __VA_ARGS__)
OLK_API void olk_backward_from_at(OLK_SITE, olk_tensor *output, olk_tensor *gradient);

#endif
