/* The sweep's DLPack tensors, which are on the host. */
#include "tests/api/fixtures.h"

static olk_dl_tensor matrix(void) {
    int64_t *shape = filled(0);
    shape[0] = shape[1] = 2;
    return (olk_dl_tensor){filled(0), OLK_DL_CPU, 0, 2, OLK_DL_FLOAT, 32, 1, .shape = shape};
}

struct DLManagedTensorVersioned *lent(void) {
    struct DLManagedTensorVersioned *managed = filled(0);
    *managed = (struct DLManagedTensorVersioned){OLK_DL_MAJOR, .dl_tensor = matrix()};
    return managed;
}

struct DLManagedTensor *lent_legacy(void) {
    struct DLManagedTensor *managed = filled(0);
    managed->dl_tensor = matrix();
    return managed;
}

static void give_back(void *object) {
    struct DLManagedTensorVersioned *managed = object;
    managed->deleter(managed);
}

static void give_back_legacy(void *object) {
    struct DLManagedTensor *managed = object;
    managed->deleter(managed);
}

void *own_DLManagedTensorVersioned(void *managed) {
    return own(managed, give_back);
}

void *own_DLManagedTensor(void *managed) {
    return own(managed, give_back_legacy);
}
