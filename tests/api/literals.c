/* Prints what the headers' macros make. headers.sh builds this as C and as C++, and compares. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <oarlock.h>

/* Static storage has zeros in its padding. */
#define SHOW_SIZED(type, initialiser)                                                                        \
    {                                                                                                        \
        static const type constant = initialiser;                                                            \
        type variable = initialiser;                                                                         \
        unsigned char bytes[sizeof constant];                                                                \
        memcpy(bytes, &constant, sizeof bytes);                                                              \
        show_bytes(#initialiser, bytes, sizeof bytes);                                                       \
        wrong_sizes += constant.size != sizeof constant || variable.size != sizeof variable;                 \
    }

static void show_bytes(const char *name, const unsigned char *bytes, size_t count) {
    printf("%s ", name);
    for (size_t i = 0; i < count; i++)
        printf("%02x", bytes[i]);
    printf("\n");
}

static void show_shape(olk_shape shape) {
    printf("%d: %" PRId64 " %" PRId64 " %" PRId64 "\n", shape.dims, shape.size[0], shape.size[1],
           shape.size[OLK_MAX_DIMS - 1]);
}

static void show_sharding(olk_sharding sharding) {
    printf("%d %d %" PRId64 "\n", sharding.placement, sharding.dim, sharding.unit);
}

static void show_axes(olk_axes axes) {
    printf("%d: %d %d\n", axes.count, axes.axis[0], axes.axis[1]);
}

int main(void) {
    int wrong_sizes = 0, width = 3;
#include "initialisers.inc"
    show_shape(OLK_SHAPE(width++));
    show_shape(OLK_SHAPE(sizeof width, width, 1, 1, 1, INT64_MAX));
    show_sharding(OLK_CUT(-1));
    show_sharding(OLK_CUT_IN(width, sizeof width));
    show_sharding(OLK_PLACED(OLK_PARTIAL));
    show_axes(OLK_AXES(width, -1));
    show_axes(OLK_ALL_AXES);
    return wrong_sizes;
}
