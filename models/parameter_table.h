/* The tables in which a family declares its parameters. The model's parameters and the Hugging Face tensor
 * map are both derived from them. */
#ifndef OLK_MODELS_PARAMETER_TABLE_H
#define OLK_MODELS_PARAMETER_TABLE_H

#include "oarlock/error.h"
#include "oarlock/sharding.h"

enum {
    OLK_LM_MAX_MODULES = 24, /* in one block */
    OLK_LM_MAX_PARTS = 3     /* of one module: Q, K and V */
};

/* Random weights are normal. */
typedef struct olk_lm_init {
    double mean, deviation;
} olk_lm_init;

#define OLK_LM_ONES ((olk_lm_init){.mean = 1})
#define OLK_LM_NORMAL(standard_deviation) ((olk_lm_init){.deviation = (standard_deviation)})

/* How tensor parallelism shards a weight [out, in], in Megatron's terms. A branch of a layer starts with
 * column-parallel projections and ends with a row-parallel one, so that it communicates only at its two ends.
 * Each `unit` of features stays on one rank. */
#define OLK_LM_REPLICATED OLK_PLACED(OLK_REPLICATED)
#define OLK_LM_COLUMN_PARALLEL(unit) OLK_CUT_IN(0, unit)
#define OLK_LM_ROW_PARALLEL(unit) OLK_CUT_IN(1, unit)
#define OLK_LM_VOCABULARY_PARALLEL OLK_CUT(0)

/* One row of a table. As in PyTorch, a module has a weight and perhaps a bias: <name>.weight and <name>.bias
 * in the file. The bias has one element for each row of the weight, is sharded as those are, and starts at
 * zero. */
typedef struct olk_lm_module {
    const char *name;
    olk_shape shape; /* of the weight: [out, in] or [size] */
    olk_sharding sharding;
    olk_lm_init init;
    bool bias;       /* whether it has one */
    bool transposed; /* the file stores the weight as [in, out] */
    int parts;       /* 3 if the file stores Q, K and V in one tensor, each with `shape`; 0 means 1 */
} olk_lm_module;

/* A block's modules, in the order in which its forward pass uses them. That is their order in memory too, and
 * consecutive column-parallel projections can therefore share one matmul. */
typedef struct olk_lm_table {
    olk_lm_module modules[OLK_LM_MAX_MODULES];
    int count;
    olk_error error; /* a mistake in the family's declarations, if its kind is not OLK_OK */
} olk_lm_table;

typedef struct olk_lm_tables {
    olk_lm_table embedding; /* of the first block; it starts with the token embedding */
    olk_lm_table layer;     /* of every decoder layer */
    olk_lm_table head;      /* of the last block: the output layer, and then the final norm */
} olk_lm_tables;

#define OLK_LM_OUTPUT_MODULE "lm_head"

/* Appends modules to a table; or inserts them after the one that is named `earlier`. */
void olk_lm_declare(olk_lm_table *table, const olk_lm_module *modules, int count);
void olk_lm_declare_after(olk_lm_table *table, const char *earlier, const olk_lm_module *modules, int count);

/* Appends an RMSNorm of `size` features: a replicated weight of ones, and no bias. */
void olk_lm_declare_rms_norm(olk_lm_table *table, const char *name, int64_t size);

/* The index of the module that has this name, or -1. */
int olk_lm_find_module(const olk_lm_table *table, const char *name);

bool olk_lm_is_column_parallel(const olk_lm_module *module);

/* The unit in which to shard an MLP, so that each rank's rows stay aligned for the fast matmuls. */
int64_t olk_lm_mlp_unit(int64_t intermediate_size);

#endif
