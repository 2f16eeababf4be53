/* The call of each op in ops.h, beside a reference implementation in double precision. */
#include "tests/ops/op_case.h"

#include <math.h>

static int from_start(int axis, olk_shape shape) {
    return axis < 0 ? axis + shape.dims : axis;
}

static olk_shape with_columns(olk_shape shape, int64_t columns) {
    shape.size[shape.dims - 1] = columns;
    return shape;
}

static double dot(const double *a, const double *b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static double log_sum_exp(const double *values, int64_t count) {
    double largest = -INFINITY, sum = 0;
    for (int64_t i = 0; i < count; i++)
        largest = values[i] > largest ? values[i] : largest;
    for (int64_t i = 0; i < count; i++)
        sum += exp(values[i] - largest);
    return largest + log(sum);
}

/* Indexes below `bound`, with both ends of that range among them. */
static void draw_indexes(op_problem *problem, olk_shape shape, int64_t bound) {
    array indexes = problem->indexes = array_new(shape);
    for (int64_t i = 1; i < indexes.count; i++)
        indexes.at[i] = (double)test_random_below(&problem->random, bound);
    if (indexes.count)
        indexes.at[indexes.count - 1] = (double)(bound - 1);
}

static olk_tensor *call_reshape(const op_inputs *in) {
    return olk_reshape(in->operands[0], in->params->shape);
}

static array reshape(const op_problem *problem) {
    array out = array_copy(problem->operands[0]);
    out.shape = problem->params->shape;
    for (int d = 0; d < out.shape.dims; d++)
        if (out.shape.size[d] == -1)
            out.shape.size[d] = out.count / -shape_count(out.shape);
    return out;
}

static olk_tensor *call_slice(const op_inputs *in) {
    return olk_slice(in->operands[0], in->params->axis, in->params->first, in->params->count);
}

static array slice(const op_problem *problem) {
    const op_case *params = problem->params;
    olk_shape shape = problem->operands[0].shape;
    int axis = from_start(params->axis, shape);
    int64_t length = shape.size[axis], inner = 1;
    for (int d = axis + 1; d < shape.dims; d++)
        inner *= shape.size[d];
    shape.size[axis] = params->count;
    array out = array_new(shape);
    int64_t run = params->count * inner;
    for (int64_t i = 0; i < out.count; i++)
        out.at[i] = problem->operands[0].at[(i / run * length + params->first) * inner + i % run];
    return out;
}

static array transposed(array in, int axis, int other_axis) {
    array out = array_new(swapped_shape(in.shape, axis, other_axis));
    for (int64_t i = 0; i < in.count; i++)
        out.at[swapped_index(in.shape, axis, other_axis, i)] = in.at[i];
    return out;
}

static olk_tensor *call_transpose(const op_inputs *in) {
    return olk_transpose(in->operands[0], in->params->axis, in->params->other_axis);
}

static array transpose(const op_problem *problem) {
    olk_shape shape = problem->operands[0].shape;
    return transposed(problem->operands[0], from_start(problem->params->axis, shape),
                      from_start(problem->params->other_axis, shape));
}

/* `count` more appends of the second operand follow, each to a result, which may have room for it. */
static olk_tensor *call_append(const op_inputs *in) {
    olk_tensor *out = in->operands[0];
    for (int64_t i = 0; i <= in->params->count; i++)
        out = olk_append(out, in->operands[1], in->params->axis);
    return out;
}

static array joined(array first, array more, int axis) {
    olk_shape shape = first.shape;
    shape.size[axis] += more.shape.size[axis];
    int64_t inner = 1;
    for (int d = axis + 1; d < shape.dims; d++)
        inner *= shape.size[d];
    int64_t of_first = first.shape.size[axis] * inner, of_more = more.shape.size[axis] * inner;
    array out = array_new(shape);
    for (int64_t i = 0; i < out.count; i++) {
        int64_t outer = i / (of_first + of_more), at = i % (of_first + of_more);
        out.at[i] =
            at < of_first ? first.at[outer * of_first + at] : more.at[outer * of_more + at - of_first];
    }
    return out;
}

static array append(const op_problem *problem) {
    array out = problem->operands[0];
    for (int64_t i = 0; i <= problem->params->count; i++)
        out = joined(out, problem->operands[1], from_start(problem->params->axis, out.shape));
    return out;
}

static array project(array in, array weight, array bias) {
    int64_t rows = array_rows(in), depth = array_columns(in), columns = weight.shape.size[0];
    array out = array_new(with_columns(in.shape, columns));
    for (int64_t r = 0; r < rows; r++)
        for (int64_t c = 0; c < columns; c++)
            out.at[r * columns + c] =
                dot(in.at + r * depth, weight.at + c * depth, depth) + (bias.at ? bias.at[c] : 0);
    return out;
}

static olk_tensor *call_matmul(const op_inputs *in) {
    return olk_matmul(in->operands[0], in->operands[1]);
}

static array matmul(const op_problem *problem) {
    return project(problem->operands[0], transposed(problem->operands[1], 0, 1), (array){0});
}

static olk_tensor *call_linear(const op_inputs *in) {
    return olk_linear(in->operands[0], in->operands[1], in->operands[2]);
}

static array linear(const op_problem *problem) {
    return project(problem->operands[0], problem->operands[1], problem->operands[2]);
}

/* linear_many's operands are the input, three weights and three biases. The outputs are compared side by
 * side, with zeros in place of `unused_output`, which counts from 1. */
enum {
    LAYERS = 3
};

static int64_t layer_features(const op_case *params, int layer) {
    return params->operands[params->uses ? 0 : 1 + layer].shape.size[0];
}

static int64_t joined_features(const op_case *params, int layers) {
    int64_t columns = 0;
    for (int layer = 0; layer < layers; layer++)
        columns += layer_features(params, layer);
    return columns;
}

static olk_tensor *call_linear_many(const op_inputs *in) {
    olk_tensor *const *biases = in->operands + 1 + LAYERS;
    olk_tensor *outputs[LAYERS], *joined = NULL;
    olk_linear_many(in->operands[0], LAYERS, in->operands + 1,
                    biases[0] || biases[1] || biases[2] ? biases : NULL, outputs);
    for (int layer = 0; layer < LAYERS; layer++) {
        if (layer + 1 == in->params->unused_output)
            continue;
        /* A matmul with zeros and ones moves the columns, and rounds nothing. */
        int64_t columns = layer_features(in->params, layer), total = joined_features(in->params, LAYERS);
        array selector = array_new(OLK_SHAPE(columns, total));
        for (int64_t c = 0; c < columns; c++)
            selector.at[c * total + joined_features(in->params, layer) + c] = 1;
        olk_dtype dtype = olk_tensor_dtype(outputs[layer]);
        if (olk_job_ranks(in->job, OLK_AXIS_DATA) > 1)
            outputs[layer] = olk_replicate(outputs[layer]);
        olk_tensor *moved =
            olk_matmul(outputs[layer], array_upload(in->job, selector, dtype, OLK_REPLICATED));
        joined = joined ? olk_add(joined, moved) : moved;
    }
    return joined;
}

static array linear_many(const op_problem *problem) {
    int64_t total = joined_features(problem->params, LAYERS);
    array out = array_new(with_columns(problem->operands[0].shape, total));
    for (int layer = 0; layer < LAYERS; layer++) {
        if (layer + 1 == problem->params->unused_output)
            continue;
        array part = project(problem->operands[0], problem->operands[1 + layer],
                             problem->operands[1 + LAYERS + layer]);
        int64_t columns = array_columns(part), first = joined_features(problem->params, layer);
        for (int64_t i = 0; i < part.count; i++)
            out.at[i / columns * total + first + i % columns] = part.at[i];
    }
    return out;
}

static void prepare_ids(op_problem *problem) {
    draw_indexes(problem, problem->params->shape, problem->operands[0].shape.size[0]);
    for (int64_t i = 0; problem->params->pattern == IDS_ALL_EQUAL && i < problem->indexes.count; i++)
        problem->indexes.at[i] = 1;
}

static olk_tensor *call_embedding(const op_inputs *in) {
    return olk_embedding(in->operands[0], in->indexes);
}

static olk_tensor *call_embedding_padded(const op_inputs *in) {
    return olk_embedding_padded(in->operands[0], in->indexes, in->params->padding_id);
}

static array embedding(const op_problem *problem) {
    int64_t columns = array_columns(problem->operands[0]);
    olk_shape shape = problem->indexes.shape;
    shape.size[shape.dims++] = columns;
    array out = array_new(shape);
    for (int64_t i = 0; i < out.count; i++) {
        int64_t id = (int64_t)problem->indexes.at[i / columns];
        bool is_padding = problem->params->op == &embedding_padded_op && id == problem->params->padding_id;
        out.at[i] = (is_padding ? problem->unperturbed : problem)->operands[0].at[id * columns + i % columns];
    }
    return out;
}

static olk_tensor *call_rms_norm(const op_inputs *in) {
    return olk_rms_norm(in->operands[0], in->operands[1], in->params->epsilon);
}

static olk_tensor *call_layer_norm(const op_inputs *in) {
    return olk_layer_norm(in->operands[0], in->operands[1], in->operands[2], in->params->epsilon);
}

static array normalised(array input, array weight, array bias, double epsilon, bool centred) {
    array out = array_copy(input);
    int64_t columns = weight.count;
    for (double *row = out.at; row < out.at + out.count; row += columns) {
        double mean = 0;
        for (int64_t i = 0; centred && i < columns; i++)
            mean += row[i] / (double)columns;
        for (int64_t i = 0; i < columns; i++)
            row[i] -= mean;
        double deviation = sqrt(dot(row, row, columns) / (double)columns + epsilon);
        for (int64_t i = 0; i < columns; i++)
            row[i] = row[i] / deviation * weight.at[i] + (bias.at ? bias.at[i] : 0);
    }
    return out;
}

static array norm(const op_problem *problem) {
    const array *operands = problem->operands;
    return normalised(operands[0], operands[1], operands[2], problem->params->epsilon,
                      problem->params->op == &layer_norm_op);
}

/* The result is the norm plus the sum, or the norm alone if the case has an unused output. */
static olk_tensor *call_add_norm(const op_inputs *in) {
    olk_tensor *const *operands = in->operands;
    olk_tensor *sum = NULL, **wanted = in->params->unused_output ? NULL : &sum;
    double epsilon = in->params->epsilon;
    olk_tensor *out =
        in->params->op == &add_rms_norm_op
            ? olk_add_rms_norm(operands[0], operands[1], operands[2], epsilon, wanted)
            : olk_add_layer_norm(operands[0], operands[1], operands[2], operands[3], epsilon, wanted);
    return wanted ? olk_add(out, sum) : out;
}

static array add_norm(const op_problem *problem) {
    const array *operands = problem->operands;
    array sum = array_copy(operands[0]);
    for (int64_t i = 0; i < sum.count; i++)
        sum.at[i] += operands[1].at[i];
    array out = normalised(sum, operands[2], operands[3], problem->params->epsilon,
                           problem->params->op == &add_layer_norm_op);
    for (int64_t i = 0; !problem->params->unused_output && i < sum.count; i++)
        out.at[i] += sum.at[i];
    return out;
}

static array rope_frequencies(int64_t head_dim) {
    array frequencies = array_new(OLK_SHAPE(head_dim / 2));
    for (int64_t i = 0; i < frequencies.count; i++)
        frequencies.at[i] = (float)pow(10000, -2.0 * (double)i / (double)head_dim);
    return frequencies;
}

static void prepare_positions(op_problem *problem) {
    const int64_t *size = problem->operands[0].shape.size;
    if (problem->params->pattern == POSITIONS_RANDOM)
        draw_indexes(problem, OLK_SHAPE(size[0], size[1]), 100001);
}

static olk_tensor *call_rope(const op_inputs *in) {
    array frequencies = rope_frequencies(in->params->operands[0].shape.size[3]);
    return olk_rope(in->operands[0], array_upload(in->job, frequencies, OLK_F32, OLK_REPLICATED),
                    in->indexes);
}

/* The query is a copy of the operand, and the key a view that must not be written. `first` picks a result. */
static olk_tensor *call_rope_in_place(const op_inputs *in) {
    olk_tensor *input = in->operands[0],
               *pair[] = {olk_negate(olk_negate(input)), olk_cast(input, olk_tensor_dtype(input))};
    array frequencies = rope_frequencies(in->params->operands[0].shape.size[3]);
    olk_rope_in_place(&pair[0], &pair[1], array_upload(in->job, frequencies, OLK_F32, OLK_REPLICATED),
                      in->indexes);
    return pair[in->params->first];
}

static array rope(const op_problem *problem) {
    array in = problem->operands[0], out = array_new(in.shape),
          frequencies = rope_frequencies(array_columns(in));
    int64_t tokens = in.shape.size[1], heads = in.shape.size[2], half = frequencies.count;
    for (int64_t head = 0; head < array_rows(in); head++) {
        int64_t token = head / heads;
        double position = problem->indexes.at ? problem->indexes.at[token] : (double)(token % tokens);
        for (int64_t i = 0; i < half; i++) {
            double angle = (float)(position * frequencies.at[i]);
            int64_t low = head * 2 * half + i, high = low + half;
            out.at[low] = in.at[low] * cos(angle) - in.at[high] * sin(angle);
            out.at[high] = in.at[high] * cos(angle) + in.at[low] * sin(angle);
        }
    }
    return out;
}

static void prepare_documents(op_problem *problem) {
    const int64_t *size = problem->operands[1].shape.size;
    if (problem->params->pattern == DOCUMENTS_INTERLEAVED)
        draw_indexes(problem, OLK_SHAPE(size[0], size[1]), 3);
    if (problem->params->pattern != DOCUMENTS_IN_RUNS)
        return;
    array documents = problem->indexes = array_new(OLK_SHAPE(size[0], size[1]));
    for (int64_t i = 1; i < documents.count; i++)
        documents.at[i] = documents.at[i - 1] + (test_random_below(&problem->random, size[1]) < 3);
}

static olk_tensor *call_attention(const op_inputs *in) {
    olk_attention_options options = OLK_ATTENTION_OPTIONS_INIT;
    options.scale = in->params->scale;
    options.window = in->params->window;
    options.documents = in->indexes;
    bool all_default = in->params->scale == 0 && !in->params->window && !in->indexes;
    return olk_attention(in->operands[0], in->operands[1], in->operands[2], all_default ? NULL : &options);
}

static bool sees(const op_problem *problem, int64_t sequence, int64_t own_key, int64_t key) {
    int64_t window = problem->params->window, first = sequence * array_columns(problem->indexes);
    const double *documents = problem->indexes.at;
    return (!window || own_key - key < window) &&
           (!documents || documents[first + key] == documents[first + own_key]);
}

static array attention(const op_problem *problem) {
    array query = problem->operands[0], key = problem->operands[1], value = problem->operands[2],
          out = array_new(query.shape);
    int64_t queries = query.shape.size[1], heads = query.shape.size[2], head_dim = query.shape.size[3];
    int64_t keys = key.shape.size[1], kv_heads = key.shape.size[2];
    double scale = problem->params->scale != 0 ? problem->params->scale : 1 / sqrt((double)head_dim);
    double *scores = array_new(OLK_SHAPE(keys)).at;
    for (int64_t i = 0; out.count && i < array_rows(query); i++) {
        int64_t sequence = i / heads / queries, own_key = keys - queries + i / heads % queries;
        int64_t first = (sequence * keys * kv_heads + i % heads / (heads / kv_heads)) * head_dim,
                step = kv_heads * head_dim;
        for (int64_t j = 0; j <= own_key; j++)
            scores[j] = sees(problem, sequence, own_key, j)
                            ? scale * dot(query.at + i * head_dim, key.at + first + j * step, head_dim)
                            : -INFINITY;
        double lse = log_sum_exp(scores, own_key + 1);
        for (int64_t j = 0; j <= own_key; j++) {
            double probability = exp(scores[j] - lse);
            for (int64_t c = 0; c < head_dim; c++)
                out.at[i * head_dim + c] += probability * value.at[first + j * step + c];
        }
    }
    return out;
}

static olk_tensor *call_gelu(const op_inputs *in) {
    return in->params->op == &gelu_op ? olk_gelu(in->operands[0]) : olk_gelu_tanh(in->operands[0]);
}

static array gelu(const op_problem *problem) {
    array out = array_copy(problem->operands[0]);
    for (int64_t i = 0; i < out.count; i++) {
        double x = out.at[i];
        double curve = problem->params->op == &gelu_op ? erf(x / sqrt(2))
                                                       : tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x));
        out.at[i] = x * (1 + curve) / 2;
    }
    return out;
}

static olk_tensor *call_swiglu(const op_inputs *in) {
    return olk_swiglu(in->operands[0], in->operands[1]);
}

static array swiglu(const op_problem *problem) {
    array out = array_copy(problem->operands[0]);
    for (int64_t i = 0; i < out.count; i++)
        out.at[i] *= problem->operands[1].at[i] / (1 + exp(-out.at[i]));
    return out;
}

/* Gate and up are the halves of each row of the one operand. */
static olk_tensor *call_swiglu_of_halves(const op_inputs *in) {
    olk_shape shape = in->params->operands[0].shape;
    int64_t half = shape.size[shape.dims - 1] / 2;
    return olk_swiglu(olk_slice(in->operands[0], -1, 0, half), olk_slice(in->operands[0], -1, half, half));
}

static array swiglu_of_halves(const op_problem *problem) {
    array both = problem->operands[0];
    int64_t half = array_columns(both) / 2;
    op_problem halves = *problem;
    for (int side = 0; side < 2; side++) {
        halves.operands[side] = array_new(with_columns(both.shape, half));
        for (int64_t i = 0; i < halves.operands[side].count; i++)
            halves.operands[side].at[i] = both.at[i + (i / half + side) * half];
    }
    return swiglu(&halves);
}

static olk_tensor *call_dropout(const op_inputs *in) {
    return olk_dropout(in->operands[0], in->params->probability, "case");
}

/* The mask is the library's own, from dense f32 ones; dropout.c tests that. */
static void prepare_mask(op_problem *problem) {
    array ones = array_new(problem->operands[0].shape);
    for (int64_t i = 0; i < ones.count; i++)
        ones.at[i] = 1;
    op_inputs in = {.params = problem->params,
                    .operands = {array_upload(problem->job, ones, OLK_F32, OLK_REPLICATED)}};
    problem->kept = array_download(problem->job, call_dropout(&in));
}

static array dropout(const op_problem *problem) {
    array out = array_copy(problem->operands[0]);
    for (int64_t i = 0; i < out.count; i++)
        out.at[i] *= (problem->kept.at[i] != 0) / (1 - problem->params->probability);
    return out;
}

static void prepare_targets(op_problem *problem) {
    array in = problem->operands[0], weight = problem->operands[1];
    int64_t classes = weight.at ? weight.shape.size[0] : array_columns(in);
    index_pattern pattern = problem->params->pattern;
    in.shape.dims--;
    draw_indexes(problem, in.shape, classes);
    double *targets = problem->indexes.at;
    for (int64_t r = 0; r < problem->indexes.count; r++) {
        if (pattern == TARGETS_ALL_IGNORED || (pattern == TARGETS_SOME_IGNORED && r % 3 == 1))
            targets[r] = r % 2 ? OLK_IGNORE : -1;
        /* Odd rows start with a long run of them, which a running maximum must survive. */
        for (int64_t c = 0; pattern == TARGETS_AMONG_MINUS_INFINITY && c < classes; c++)
            if (c != (int64_t)targets[r] && (r % 2 ? c < classes - 3 : c % 2 == 0))
                in.at[r * classes + c] = -INFINITY;
    }
}

static olk_tensor *call_cross_entropy(const op_inputs *in) {
    return olk_cross_entropy(in->operands[0], in->indexes);
}

static array loss_of(array all_logits, array targets) {
    array loss = array_new(OLK_SHAPE(2));
    int64_t classes = array_columns(all_logits);
    for (int64_t r = 0; r < targets.count; r++) {
        const double *logits = all_logits.at + r * classes;
        int64_t target = (int64_t)targets.at[r];
        if (target < 0)
            continue;
        loss.at[0] += log_sum_exp(logits, classes) - logits[target];
        loss.at[1]++;
    }
    return loss;
}

static array cross_entropy(const op_problem *problem) {
    return loss_of(problem->operands[0], problem->indexes);
}

static olk_tensor *call_linear_cross_entropy(const op_inputs *in) {
    return olk_linear_cross_entropy(in->operands[0], in->operands[1], in->indexes);
}

static array linear_cross_entropy(const op_problem *problem) {
    return loss_of(linear(problem), problem->indexes);
}

static olk_tensor *call_linear_log_probs(const op_inputs *in) {
    return olk_linear_log_probs(in->operands[0], in->operands[1], in->indexes);
}

static array linear_log_probs(const op_problem *problem) {
    array all_logits = linear(problem), out = array_new(problem->indexes.shape);
    int64_t classes = problem->operands[1].shape.size[0];
    for (int64_t r = 0; r < out.count; r++) {
        const double *logits = all_logits.at + r * classes;
        int64_t target = (int64_t)problem->indexes.at[r];
        if (target >= 0)
            out.at[r] = logits[target] - log_sum_exp(logits, classes);
    }
    return out;
}

const op_spec reshape_op = {"reshape", NULL, call_reshape, reshape};
const op_spec slice_op = {"slice", NULL, call_slice, slice};
const op_spec transpose_op = {"transpose", NULL, call_transpose, transpose};
const op_spec append_op = {"append",
                           NULL,
                           call_append,
                           append,
                           .backward_roundings = 1,
                           .refuses_mismatched_shardings = true,
                           .gathers_axis = true};
const op_spec matmul_op = {"matmul", NULL, call_matmul, matmul};
const op_spec linear_op = {"linear", NULL, call_linear, linear};
/* The input's gradient is a sum over the layers. */
const op_spec linear_many_op = {"linear_many", NULL, call_linear_many, linear_many, .backward_roundings = 2};
const op_spec embedding_op = {"embedding", prepare_ids, call_embedding, embedding};
const op_spec embedding_padded_op = {"embedding_padded", prepare_ids, call_embedding_padded, embedding};
const op_spec rms_norm_op = {"rms_norm", NULL, call_rms_norm, norm};
const op_spec layer_norm_op = {"layer_norm", NULL, call_layer_norm, norm};
/* The sum and the norm are rounded on the way, and in backward so are the sum and its gradient. */
#define ADD_NORM(name)                                                                                       \
    {                                                                                                        \
        name, NULL, call_add_norm, add_norm, .forward_roundings = 2, .backward_roundings = 2,                \
                                             .refuses_mismatched_shardings = true, .letters = {              \
                                                 "ab_",                                                      \
                                                 "ab_",                                                      \
                                                 "_",                                                        \
                                                 "_"                                                         \
                                             }                                                               \
    }
const op_spec add_rms_norm_op = ADD_NORM("add_rms_norm"), add_layer_norm_op = ADD_NORM("add_layer_norm");
const op_spec rope_op = {"rope",
                         prepare_positions,
                         call_rope,
                         rope,
                         .refuses_mismatched_shardings = true,
                         .letters = {"rth_"},
                         .index_letters = "rt"};
const op_spec rope_in_place_op = {
    "rope_in_place",     prepare_positions,    call_rope_in_place, rope, .refuses_mismatched_shardings = true,
    .letters = {"rth_"}, .index_letters = "rt"};
/* Tensor cores take the probabilities in bf16, and in backward also the output and the scores' gradient. The
 * output's rounding enters dO.v - dO.O. However small that difference is, its terms stay this large once they
 * are multiplied by a key and the scale. */
const op_spec attention_op = {"attention",
                              prepare_documents,
                              call_attention,
                              attention,
                              .forward_roundings = 1,
                              .backward_roundings = 3,
                              .backward_cancelled = 0.25,
                              .refuses_mismatched_shardings = true,
                              .letters = {"r_h_", "r_h_", "r_h_"},
                              .index_letters = "r_"};
const op_spec gelu_op = {"gelu", NULL, call_gelu, gelu};
const op_spec gelu_tanh_op = {"gelu_tanh", NULL, call_gelu, gelu};
const op_spec swiglu_op = {"swiglu", NULL, call_swiglu, swiglu, .refuses_mismatched_shardings = true};
const op_spec swiglu_of_halves_op = {"swiglu_of_halves", NULL, call_swiglu_of_halves, swiglu_of_halves};
const op_spec dropout_op = {"dropout", prepare_mask, call_dropout, dropout};
const op_spec cross_entropy_op = {"cross_entropy",    prepare_targets,
                                  call_cross_entropy, cross_entropy,
                                  .is_loss = true,    .refuses_mismatched_shardings = true,
                                  .letters = {"abn"}, .index_letters = "ab"};
/* The logits and their gradient are bf16. */
const op_spec linear_cross_entropy_op = {"linear_cross_entropy",
                                         prepare_targets,
                                         call_linear_cross_entropy,
                                         linear_cross_entropy,
                                         .is_loss = true,
                                         .forward_roundings = 1,
                                         .backward_roundings = 2,
                                         .refuses_mismatched_shardings = true,
                                         .weight_decides_sharding = true,
                                         .letters = {"ab_", "n_"},
                                         .index_letters = "ab"};
const op_spec linear_log_probs_op = {"linear_log_probs",
                                     prepare_targets,
                                     call_linear_log_probs,
                                     linear_log_probs,
                                     .f32_result = true,
                                     .forward_roundings = 1,
                                     .backward_roundings = 2,
                                     .refuses_mismatched_shardings = true,
                                     .weight_decides_sharding = true,
                                     .letters = {"ab_", "n_"},
                                     .index_letters = "ab"};
