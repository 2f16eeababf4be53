/* The KV cache grows with olk_append, which leaves room and therefore seldom copies what is already there. */
#include "models/layers/kv_cache.h"

#include "oarlock/ops.h"
#include "runtime/core/arithmetic.h"

enum {
    TOKEN_DIM = 1
};

static olk_tensor *extend(olk_tensor **cached, olk_tensor *fresh, int64_t sliding_window) {
    /* The first tokens are copied too. They are a view of the joined QKV array, and would keep it
     * all alive. */
    olk_tensor *earlier = *cached ? *cached : olk_slice(fresh, TOKEN_DIM, 0, 0);
    olk_tensor *all = olk_append(earlier, fresh, TOKEN_DIM);
    int64_t length = olk_tensor_shape(all).size[TOKEN_DIM];
    int64_t kept = sliding_window > 0 ? olk_min_i64(length, sliding_window - 1) : length;
    olk_release(*cached);
    *cached = olk_keep(olk_slice(all, TOKEN_DIM, length - kept, kept));
    return all;
}

void olk_kv_cache_extend(olk_kv_cache *cache, olk_tensor **keys, olk_tensor **values,
                         int64_t sliding_window) {
    *keys = extend(&cache->keys, *keys, sliding_window);
    *values = extend(&cache->values, *values, sliding_window);
}

void olk_kv_cache_release(olk_kv_cache *cache) {
    olk_release(cache->keys);
    olk_release(cache->values);
}
