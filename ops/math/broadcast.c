/* Broadcasts the operands of an elementwise op, and launches its kernel. */
#include "ops/math/broadcast.h"

#include "ops/op.h"

/* For shorter rows, the general map kernel is faster than the add kernel. */
#define MIN_ADD_PERIOD 16

static int64_t size_from_last(const olk_shape *shape, int back) {
    return back <= shape->dims ? shape->size[shape->dims - back] : 1;
}

bool olk_broadcast_shapes(olk_shape *shape, const olk_shape *other) {
    int dims = (int)olk_max_i64(shape->dims, other->dims);
    bool fit = true;
    for (int back = 1; back <= dims; back++) {
        int64_t own = size_from_last(shape, back), others = size_from_last(other, back);
        fit = fit && (own == others || own == 1 || others == 1);
        shape->size[dims - back] = own == 1 ? others : own;
    }
    shape->dims = dims;
    return fit;
}

static int64_t repeated_stride(const olk_value *value, int back) {
    return size_from_last(&value->shape, back) == 1 ? 0 : value->stride[value->shape.dims - back];
}

olk_value olk_value_repeated(const olk_value *value, const olk_shape *shape) {
    olk_value view = {
        .storage = value->storage, .offset = value->offset, .shape = *shape, .dtype = value->dtype};
    for (int dim = 0; dim < shape->dims; dim++)
        view.stride[dim] = repeated_stride(value, shape->dims - dim);
    return view;
}

static void refuse_shapes(const olk_call *call, const olk_term *terms, int last) {
    for (int i = 0; i < last; i++) {
        olk_shape first = olk_global_shape(terms[i].value), second = olk_global_shape(terms[last].value),
                  both = first;
        if (!olk_broadcast_shapes(&both, &second))
            olk_fail(call, OLK_ERROR_SHAPE,
                     "%s %s and %s %s do not broadcast: from the last, their sizes must be equal, or one of "
                     "them 1",
                     terms[i].name, OLK_SHAPE_TEXT(first), terms[last].name, OLK_SHAPE_TEXT(second));
    }
}

static const char letters[] = "abcdef";
_Static_assert(sizeof letters == OLK_MAX_DIMS + 1, "each dimension has a letter");

static olk_placements place_by_letters(olk_call *call, const olk_term *terms, int count,
                                       const olk_shape *global) {
    char names[OLK_MAP_OPERANDS][sizeof letters] = {{0}};
    olk_term named[OLK_MAP_OPERANDS];
    for (int i = 0; i < count; i++) {
        olk_shape own = olk_global_shape(terms[i].value);
        for (int back = 1; back <= own.dims; back++)
            names[i][own.dims - back] = size_from_last(&own, back) == size_from_last(global, back)
                                            ? letters[OLK_MAX_DIMS - back]
                                            : '_';
        named[i] = terms[i];
        named[i].dims = names[i];
    }
    return olk_place(call, letters + OLK_MAX_DIMS - global->dims, named, count);
}

olk_placements olk_place_broadcast(olk_call *call, const olk_term *terms, int count, olk_shape *shape) {
    *shape = (olk_shape){0};
    olk_placements placements;
    bool stay = olk_terms_stay(terms, count, &placements);
    for (int i = 0; i < count; i++) {
        olk_shape global = stay ? terms[i].value->shape : olk_global_shape(terms[i].value);
        if (!olk_broadcast_shapes(shape, &global))
            refuse_shapes(call, terms, i);
    }
    if (stay || !olk_ok(call))
        return placements;
    placements = place_by_letters(call, terms, count, shape);
    *shape = (olk_shape){0};
    for (int i = 0; i < count; i++)
        olk_broadcast_shapes(shape, &terms[i].value->shape);
    return placements;
}

/* Appends a dimension of the result to the kernel's arguments. It is merged into the previous dimension if
 * every operand's strides allow that. */
static void add_dimension(olk_map_args *args, const olk_map_expression *expression, int64_t size, int back) {
    int64_t strides[OLK_MAP_OPERANDS];
    int last = args->dims - 1;
    bool merges = last >= 0;
    for (int i = 0; i < OLK_MAP_OPERANDS; i++) {
        strides[i] = expression->operands[i] ? repeated_stride(expression->operands[i], back) : 0;
        merges = merges && args->operands[i].stride[last] == size * strides[i];
    }
    if (merges) {
        args->size[last] *= size;
    } else {
        last = args->dims++;
        args->size[last] = size;
    }
    for (int i = 0; i < OLK_MAP_OPERANDS; i++)
        args->operands[i].stride[last] = strides[i];
}

/* Returns whether the map adds a residual or a bias, which have a faster kernel of their own. */
static bool is_plain_addition(const olk_map_args *args) {
    const olk_map_operand *a = &args->operands[0], *b = &args->operands[1];
    int last = args->dims - 1;
    if (args->function != OLK_MAP_ADD || a->dtype != args->dtype || b->dtype != args->dtype)
        return false;
    if (a->stride[last] != 1 || b->stride[last] != 1)
        return false;
    bool is_residual = last == 0;
    bool is_bias =
        last == 1 && args->size[1] >= MIN_ADD_PERIOD && a->stride[0] == args->size[1] && b->stride[0] == 0;
    return is_residual || is_bias;
}

olk_value olk_map(olk_call *call, olk_dtype dtype, const olk_shape *shape,
                  const olk_map_expression *expression) {
    olk_value out = olk_value_create(call, dtype, *shape);
    olk_map_args args = {.function = expression->function,
                         .dtype = dtype,
                         .out = olk_value_data(&out),
                         .size = {1},
                         .count = 1,
                         .first = expression->first,
                         .second = expression->second};
    if (!args.out)
        return out;
    for (int i = 0; i < OLK_MAP_OPERANDS && expression->operands[i]; i++) {
        args.operands[i].data = olk_value_data(expression->operands[i]);
        args.operands[i].dtype = expression->operands[i]->dtype;
    }
    for (int dim = 0; dim < shape->dims; dim++) {
        args.count *= shape->size[dim];
        if (shape->size[dim] > 1)
            add_dimension(&args, expression, shape->size[dim], shape->dims - dim);
    }
    if (args.dims == 0)
        args.dims = 1; /* a single element */
    if (is_plain_addition(&args))
        OLK_LAUNCH(call, add, .dtype = dtype, .out = args.out, .a = args.operands[0].data,
                   .b = args.operands[1].data, .count = args.count, .period = args.size[args.dims - 1]);
    else
        olk_launch_map(call, &args);
    return out;
}
