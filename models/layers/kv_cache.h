/* One layer's KV cache, for generating. */
#ifndef OLK_MODELS_LAYERS_KV_CACHE_H
#define OLK_MODELS_LAYERS_KV_CACHE_H

#include "oarlock/tensor.h"

/* The keys and values of the tokens so far, [1, tokens, kv_heads, head_dim]. They belong to no scope, and are
 * NULL before the first token. */
typedef struct olk_kv_cache {
    olk_tensor *keys, *values;
} olk_kv_cache;

/* Replaces the new tokens' keys and values with the cached ones followed by those. The cache then keeps what
 * the next token can see: all of them if `sliding_window` is 0. */
void olk_kv_cache_extend(olk_kv_cache *cache, olk_tensor **keys, olk_tensor **values, int64_t sliding_window);

void olk_kv_cache_release(olk_kv_cache *cache);

#endif
