#include "ops/autograd/rematerialize.h"

#include "ops/op.h"

/* Only within one block's segment of the tape. Outside a block, the caller's scope keeps the value through
 * backward anyway, and another block's weights may have been freed by then. */
bool olk_can_rematerialize(const olk_call *call, const olk_value *value) {
    const olk_node *maker = value->gradient ? value->gradient->maker : NULL;
    return maker && maker->segment && maker->segment == call->job->tape.entered && olk_value_data(value);
}

olk_value olk_rematerialized(olk_call *call, const olk_gradient *of_value) {
    if (!olk_ok(call))
        return OLK_NO_VALUE;
    olk_node *maker = of_value->maker;
    if (!maker->saved[OLK_SAVED_REMATERIALIZED].storage) {
        /* If only the maker and the node that asks hold the gradient, nothing more will be added to it. */
        bool complete = of_value->references == 2;
        olk_value d_out = complete ? olk_gradient_value(call, of_value) : OLK_NO_VALUE;
        maker->saved[OLK_SAVED_REMATERIALIZED] =
            olk_value_retain(maker->rematerialize(call, maker, complete ? &d_out : NULL));
    }
    return maker->saved[OLK_SAVED_REMATERIALIZED];
}
