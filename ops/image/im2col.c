/* Convolution as im2col and a GEMM. Once the images are unfolded into a matrix, each group's output is its
 * weights times its rows of that matrix. A tile holds many images side by side, so that small images still
 * make large matmuls, and all groups form one batched matmul. */
#include "ops/image/im2col.h"

#include "ops/image/geometry.h"
#include "ops/nn/matmul.h"
#include "ops/op.h"

/* The tile's size follows the memory budget for a chunk of logits. Unlike such a chunk, a larger tile would
 * save no pass over a large weight. It therefore gets a fraction of a GPU's budget, but no less than the
 * cpu's. */
#define TILES_IN_A_CHUNK 4
#define SMALLEST_USUAL_TILE ((int64_t)32 << 20)

static olk_convolution_sizes sizes_of(const olk_convolution *part) {
    int64_t channels = part->input.shape.size[OLK_CHANNELS];
    return (olk_convolution_sizes){part->input.shape.size[OLK_BATCH], channels, part->weight.shape.size[0],
                                   channels / part->weight.shape.size[1], part->geometry};
}

/* Returns how many of `count` items to take at a time, so that they form the fewest equal chunks that fit the
 * memory budget. */
static int64_t chunk_length(const olk_job *job, int64_t count, int64_t floats_each) {
    int64_t asked = job->options.logits_chunk_bytes;
    int64_t share = job->device_info.logits_chunk_bytes / TILES_IN_A_CHUNK;
    int64_t bytes = asked ? asked : olk_max_i64(share, SMALLEST_USUAL_TILE);
    int64_t most = bytes / (int64_t)sizeof(float) / floats_each;
    int64_t chunks = most > 0 ? olk_divide_up(count, most) : count;
    return olk_divide_up(count, chunks);
}

static olk_convolution some_samples(olk_convolution part, int64_t first, int64_t most) {
    int64_t count = olk_min_i64(most, part.input.shape.size[OLK_BATCH] - first);
    part.input = olk_value_sliced(part.input, OLK_BATCH, first, count);
    part.output = olk_value_sliced(part.output, OLK_BATCH, first, count);
    return part;
}

/* Returns the tile's part of the output in the order that the matmuls use: [out_channels, batch,
 * positions]. */
static olk_value output_in(const olk_convolution *part, const olk_image_tile *tile) {
    olk_shape shape =
        OLK_SHAPE(tile->batch_size, part->weight.shape.size[0], olk_output_positions(&part->geometry));
    olk_value positions =
        olk_value_sliced(olk_value_reshaped(part->output, shape), 2, tile->first_position, tile->positions);
    return olk_value_transposed(positions, 0, 1);
}

/* Views a dense value as one matrix for each group, with this many columns. */
static olk_value by_group(olk_value value, int64_t groups, int64_t columns) {
    return olk_value_reshaped(value,
                              OLK_SHAPE(groups, olk_shape_count(value.shape) / groups / columns, columns));
}

/* In the backward-data pass, the tile's contributions are added to `part->input`, which is f32. */
static void multiply_tile(olk_call *call, const olk_convolution *part, int64_t groups, olk_image_tile tile) {
    olk_dtype dtype = part->output.dtype;
    int64_t depth = tile.channels / groups * olk_kernel_taps(&tile.geometry),
            columns = tile.batch_size * tile.positions;
    olk_value weights = by_group(part->weight, groups, depth), output = output_in(part, &tile);
    olk_value unfolded = olk_value_create(call, part->input.dtype, OLK_SHAPE(groups, depth, columns));
    olk_value staged = part->pass == OLK_CONV_FORWARD ? olk_value_create(call, dtype, output.shape)
                                                      : olk_dense(call, output);
    if (!olk_ok(call))
        return;
    olk_value output_matrices = by_group(staged, groups, columns);
    if (part->pass == OLK_CONV_BACKWARD_DATA) {
        olk_multiply_batch(call, &unfolded, olk_value_transposed(weights, 1, 2), output_matrices,
                           /*accumulate=*/false);
        OLK_LAUNCH(call, fold, olk_value_data(&part->input), olk_value_data(&unfolded), tile);
        return;
    }
    OLK_LAUNCH(call, unfold, dtype, olk_value_data(&unfolded), olk_value_data(&part->input), tile);
    if (part->pass == OLK_CONV_BACKWARD_WEIGHTS) {
        olk_multiply_batch(call, &weights, output_matrices, olk_value_transposed(unfolded, 1, 2),
                           /*accumulate=*/true);
        return;
    }
    if (part->bias.storage)
        olk_fill_with_bias(call, &staged, part->bias, 0);
    olk_multiply_batch(call, &output_matrices, weights, unfolded, /*accumulate=*/part->bias.storage != NULL);
    olk_copy(call, &output, &staged);
}

static void multiply_tiles(olk_call *call, olk_convolution part, int64_t positions_at_once) {
    olk_convolution_sizes sizes = sizes_of(&part);
    const olk_value input = part.input;
    if (part.pass == OLK_CONV_BACKWARD_DATA) {
        /* Because receptive fields overlap, the gradient is summed in f32 and rounded once. */
        part.input = input.dtype == OLK_F32 ? input : olk_value_create(call, OLK_F32, input.shape);
        olk_value_clear(call, &part.input);
    }
    int64_t positions = olk_output_positions(&part.geometry);
    for (int64_t first = 0; first < positions && olk_ok(call); first += positions_at_once) {
        olk_call nested = olk_call_nested(call);
        multiply_tile(&nested, &part, sizes.groups,
                      (olk_image_tile){sizes.batch_size, sizes.channels, first,
                                       olk_min_i64(positions_at_once, positions - first), part.geometry});
        olk_call_end(&nested);
    }
    if (part.input.dtype != input.dtype)
        olk_copy(call, &input, &part.input);
}

static void convolve_unfolded(const olk_call *call, const olk_convolution *part) {
    olk_convolution_sizes sizes = sizes_of(part);
    int64_t positions = olk_output_positions(&part->geometry);
    int64_t floats_per_position = sizes.channels * olk_kernel_taps(&part->geometry) + sizes.out_channels;
    int64_t positions_at_once = chunk_length(call->job, positions, floats_per_position);
    int64_t samples = positions_at_once < positions
                          ? 1
                          : chunk_length(call->job, sizes.batch_size, positions * floats_per_position);
    for (int64_t first = 0; first < sizes.batch_size && olk_ok(call); first += samples) {
        olk_call nested = olk_call_nested(call);
        multiply_tiles(&nested, some_samples(*part, first, samples), positions_at_once);
        olk_call_end(&nested);
    }
}

static void convolve_samples(const olk_call *call, const olk_convolution *part) {
    const olk_job *job = call->job;
    olk_convolve_args args = {.dtype = part->output.dtype,
                              .pass = part->pass,
                              .input = olk_value_data(&part->input),
                              .weight = olk_value_data(&part->weight),
                              .output = olk_value_data(&part->output),
                              .bias = olk_value_data(&part->bias),
                              .sizes = sizes_of(part)};
    if (job->kernels->convolve_scratch && job->kernels->convolve_scratch(&job->device, &args) > 0)
        olk_launch_convolve(call, &args);
    else
        convolve_unfolded(call, part);
}

void olk_convolve(const olk_call *call, const olk_convolution *convolution) {
    if (!olk_ok(call))
        return;
    /* Because a library may copy the images and the output into memory formats of its own, it also gets the
     * batch in chunks. */
    int64_t samples = convolution->input.shape.size[OLK_BATCH];
    int64_t floats = olk_shape_count(convolution->input.shape) + olk_shape_count(convolution->output.shape);
    int64_t at_once = chunk_length(call->job, samples, floats / samples);
    for (int64_t first = 0; first < samples && olk_ok(call); first += at_once) {
        olk_convolution part = some_samples(*convolution, first, at_once);
        convolve_samples(call, &part);
    }
}
