/* A minimal NVTX profiler. It appends "+NAME" to the file NVTX_LOG when a range begins, and "-" when one
 * ends. */
#include <stdio.h>
#include <stdlib.h>

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

static FILE *log_file;

static int push(const char *name) {
    return fprintf(log_file, "+%s\n", name);
}

static int pop(void) {
    return fputs("-\n", log_file);
}

static nvtxRangeId_t start(const char *name) {
    return (nvtxRangeId_t)push(name);
}

static void end(nvtxRangeId_t range) {
    (void)range;
    pop();
}

__attribute__((visibility("default"))) int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table;
    unsigned size;
    if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size))
        return 0;
    log_file = fopen(getenv("NVTX_LOG"), "ae");
    if (!log_file)
        return 0;
    setlinebuf(log_file);
    *table[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)push;
    *table[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop;
    *table[NVTX_CBID_CORE_RangeStartA] = (NvtxFunctionPointer)start;
    *table[NVTX_CBID_CORE_RangeEnd] = (NvtxFunctionPointer)end;
    return 1;
}
