/* The embedding lookup. When the table is sharded by vocabulary, each rank looks up the ids that it has and
 * writes zeros for the others. The result is a partial sum, as in Megatron's VocabParallelEmbedding. */
#include "ops/op.h"

static void embedding_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    const olk_value *ids = &node->saved[0];
    olk_gradient_target d_table = olk_gradient_open_sum(call, node->inputs[0], OLK_F32);
    if (d_table.gradient)
        OLK_LAUNCH(call, embedding_backward, .dtype = d_out->dtype, .d_table = olk_value_data(&d_table.value),
                   .d_out = olk_value_data(d_out), .ids = olk_value_data(ids),
                   .count = olk_shape_count(ids->shape), .hidden_size = olk_shape_columns(d_out->shape),
                   .entries = d_table.value.shape.size[0], .padding_id = node->settings[0].integer,
                   .first_id = node->settings[1].integer);
    olk_gradient_close(call, &d_table);
}

static olk_tensor *look_up(olk_call *call, olk_tensor *table, olk_tensor *ids, int64_t padding_id) {
    olk_value weight = olk_operand(call, table, "table", NULL);
    olk_check_dims(call, &weight, "table", 2, 2, "[entries, hidden_size]");
    int64_t entries = olk_global_shape(&weight).size[0];
    if (padding_id < -1 || padding_id >= entries)
        olk_fail(call, OLK_ERROR_INDEX, "padding_id %" PRId64 " is neither -1 nor a row of table %s",
                 padding_id, OLK_SHAPE_TEXT(olk_global_shape(&weight)));
    olk_value indexes = olk_indexes(call, ids, "ids", 0, entries);
    if (!olk_check_dims(call, &indexes, "ids", 0, OLK_MAX_DIMS - 1, "of at most five dimensions"))
        return olk_call_return(call, OLK_NO_VALUE);

    olk_placements placements =
        OLK_PLACE(call, "...w", {&weight, "table", "vw", OLK_WEIGHT}, {&indexes, "ids", .dims = "..."});
    int64_t hidden_size = weight.shape.size[1], first_id = olk_first_index(call->job, &weight.placements, 0);
    olk_shape shape = indexes.shape;
    shape.size[shape.dims++] = hidden_size;
    olk_value out = olk_result_value(call, weight.dtype, shape, placements);
    weight = olk_dense(call, weight);
    if (!olk_value_data(&weight))
        olk_value_clear(call, &out);
    else if (olk_value_data(&out))
        OLK_LAUNCH(call, embedding, .dtype = out.dtype, .out = olk_value_data(&out),
                   .table = olk_value_data(&weight), .ids = olk_value_data(&indexes),
                   .count = olk_shape_count(indexes.shape), .hidden_size = hidden_size,
                   .entries = weight.shape.size[0], .first_id = first_id);
    olk_node node = {embedding_backward, .inputs = {weight.gradient}, .saved = {indexes},
                     .settings = {{padding_id}, {first_id}}};
    olk_tape_record(call, &node, &out);
    return olk_call_return(call, out);
}

olk_tensor *olk_embedding_at(OLK_SITE, olk_tensor *table, olk_tensor *ids) {
    return look_up(&OLK_CALL(OLK_JOB_OF(table, ids), "olk_embedding"), table, ids, -1);
}

olk_tensor *olk_embedding_padded_at(OLK_SITE, olk_tensor *table, olk_tensor *ids, int64_t padding_id) {
    return look_up(&OLK_CALL(OLK_JOB_OF(table, ids), "olk_embedding_padded"), table, ids, padding_id);
}
