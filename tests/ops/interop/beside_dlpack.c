/* Compiles if our header and DLPack's own, which DLPACK_HEADER names, agree in either order. */
#ifdef DLPACK_FIRST
#include DLPACK_HEADER
#endif
#include "oarlock.h"

#include DLPACK_HEADER // NOLINT(readability-duplicate-include)

DLManagedTensor *round_trip(olk_job *job, DLManagedTensor *legacy) {
    olk_tensor *tensor = olk_from_dlpack_legacy(job, legacy, NULL, OLK_LOCAL);
#ifdef DLPACK_MAJOR_VERSION
    DLManagedTensorVersioned *versioned = olk_to_dlpack(tensor, NULL);
    tensor = olk_from_dlpack(job, versioned, NULL, OLK_LOCAL);
#endif
    return olk_to_dlpack_legacy(tensor, NULL);
}
