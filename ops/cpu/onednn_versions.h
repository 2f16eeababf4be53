/* The parts of oneDNN's C API that matmuls and convolutions share, under names that work with its versions 2
 * and 3. */
#ifndef OLK_OPS_CPU_ONEDNN_VERSIONS_H
#define OLK_OPS_CPU_ONEDNN_VERSIONS_H

#include <oneapi/dnnl/dnnl.h>
#include <string.h>

#include "oarlock/base.h"

#define TRY(call)                                                                                            \
    do {                                                                                                     \
        dnnl_status_t tried = (call);                                                                        \
        if (tried != dnnl_success)                                                                           \
            return tried;                                                                                    \
    } while (0)

/* A memory descriptor is a struct in version 2 and a handle in version 3. Functions take a view of either. */
#if DNNL_VERSION_MAJOR >= 3
typedef const_dnnl_memory_desc_t memory_desc_view;
#define view_of(memory_desc) (memory_desc)
#define memory_desc_create dnnl_memory_desc_create_with_strides
#define memory_desc_create_by_tag dnnl_memory_desc_create_with_tag
#define memory_desc_destroy dnnl_memory_desc_destroy
#define append_sum(post_ops) dnnl_post_ops_append_sum(post_ops, 1.0f, 0, dnnl_data_type_undef)
#else
typedef const dnnl_memory_desc_t *memory_desc_view;
#define view_of(memory_desc) (&(memory_desc))
#define memory_desc_create dnnl_memory_desc_init_by_strides
#define memory_desc_create_by_tag dnnl_memory_desc_init_by_tag
#define memory_desc_destroy(memory_desc) (void)(memory_desc)
#define append_sum(post_ops) dnnl_post_ops_append_sum(post_ops, 1.0f)
#endif

static inline dnnl_data_type_t type_of(olk_dtype dtype) {
    return dtype == OLK_F32 ? dnnl_f32 : dnnl_bf16;
}

static inline memory_desc_view memory_desc_for(const_dnnl_primitive_desc_t description, int role) {
    return dnnl_primitive_desc_query_md(description, dnnl_query_exec_arg_md, role);
}

static inline size_t scratchpad_bytes_of(const_dnnl_primitive_desc_t description) {
    return dnnl_memory_desc_get_size(dnnl_primitive_desc_query_md(description, dnnl_query_scratchpad_md, 0));
}

/* oneDNN's last resort is a plain loop named "ref:any", hundreds of times slower than our own matmul. */
static inline dnnl_status_t refuse_if_slow(const_dnnl_primitive_desc_t description) {
    const char *implementation;
    TRY(dnnl_primitive_desc_query(description, dnnl_query_impl_info_str, 0, (void *)&implementation));
    return strstr(implementation, "ref") ? dnnl_unimplemented : dnnl_success;
}

#endif
