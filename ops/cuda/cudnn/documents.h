/* The kernels that turn document ids into what cuDNN's ragged graphs read. */
#ifndef OLK_OPS_CUDA_CUDNN_DOCUMENTS_H
#define OLK_OPS_CUDA_CUDNN_DOCUMENTS_H

#include "ops/cuda/launchers.h"

#ifdef __cplusplus
extern "C" {
#endif

#define OLK_OFFSET_TABLES 8

/* A batch of `count` documents from document number `first`, counted through all sequences. Documents past
 * the last one are empty. Each table of offsets holds the index of each document's first token, and of the
 * token after the batch, times that table's stride. The first stride is not 0. */
typedef struct olk_document_batch {
    int64_t first, count;
    const uint32_t *starts; /* from olk_mark_starts */
    int32_t *lengths;
    int64_t *offsets[OLK_OFFSET_TABLES], token_strides[OLK_OFFSET_TABLES];
} olk_document_batch;

/* Writes a bitmap with one bit for each token of the batch, which is 1 at a document's first token. Each
 * document must be one contiguous run of tokens. */
olk_result olk_mark_starts(olk_device *device, const olk_attention_args *args, uint32_t *starts);

/* Fills the batch's lengths and offsets. */
olk_result olk_find_documents(olk_device *device, const olk_attention_args *args,
                              const olk_document_batch *batch);

/* Copies the batch's part of `args->lse` to [batch, heads, tokens], with zeros for padding. */
olk_result olk_pad_lse(olk_device *device, const olk_attention_args *args, const olk_document_batch *batch,
                       int64_t tokens, float *padded);

#ifdef __cplusplus
}
#endif

#endif
