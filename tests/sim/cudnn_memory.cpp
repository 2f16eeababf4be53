// Reads and writes the dense and ragged tensors of a cuDNN graph.
#include "tests/sim/cudnn_memory.h"

#include "runtime/tensor/scalar.h"
#include "tests/sim/gate.h"
#include "tests/sim/memory.h"
#include "tests/sim/settings.h"

namespace sim {
namespace {

size_t element_bytes(int64_t type) {
    if (type == CUDNN_DATA_BFLOAT16)
        return 2;
    return type == CUDNN_DATA_INT64 ? 8 : 4;
}

int token_axis(const Tensor &ragged) {
    return ragged.stride[2] >= ragged.stride[3] ? 2 : 3;
}

} // namespace

Tensor::Tensor(const Descriptor &descriptor)
    : id(descriptor.number(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
      type(descriptor.number(CUDNN_ATTR_TENSOR_DATA_TYPE)),
      size(descriptor.numbers.at(CUDNN_ATTR_TENSOR_DIMENSIONS)),
      stride(descriptor.numbers.at(CUDNN_ATTR_TENSOR_STRIDES)),
      is_virtual(descriptor.number(CUDNN_ATTR_TENSOR_IS_VIRTUAL)),
      by_value(descriptor.number(CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {
    if (descriptor.references.count(CUDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC))
        offsets = &descriptor.reference(CUDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC);
}

size_t Tensor::bytes() const {
    size_t last = 0;
    for (size_t i = 0; i < size.size(); i++)
        last += (size[i] - 1) * stride[i];
    return (last + 1) * element_bytes(type);
}

std::vector<Tensor> tensors_of(const Descriptor &operation) {
    std::vector<Tensor> tensors;
    for (const auto &[name, parts] : operation.references)
        if (parts[0]->type == CUDNN_BACKEND_TENSOR_DESCRIPTOR)
            tensors.emplace_back(*parts[0]);
    if (operation.type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
        Tensor sum(operation.reference(CUDNN_ATTR_OPERATION_REDUCTION_YDESC));
        for (Tensor &tensor : tensors)
            if (tensor.offsets && tensor.offsets == sum.offsets)
                tensor.offset_factor = tensor.size[1] / sum.size[1];
    }
    return tensors;
}

void Stack::round_to_bf16() {
    for (float &value : values)
        value = olk_from_bf16(olk_to_bf16(value));
}

int64_t TensorMemory::start(const Tensor &tensor, int64_t of_index) const {
    if (!tensor.offsets)
        return tensor.size[0] == 1 ? 0 : of_index * tensor.stride[0];
    const void *offsets = bindings.arrays.at(this->tensor(*tensor.offsets).id);
    return static_cast<const int64_t *>(offsets)[of_index] * tensor.offset_factor;
}

int64_t TensorMemory::extent(const Tensor &tensor, int axis) const {
    if (!tensor.offsets || axis != token_axis(tensor))
        return tensor.size[axis];
    int64_t elements = start(tensor, index + 1) - start(tensor, index),
            tokens = elements / tensor.stride[axis];
    if (elements % tensor.stride[axis] != 0 || tokens < 0 || tokens > tensor.size[axis])
        give_up("the offsets of cuDNN's tensor %d do not fit its strides and sizes", int(tensor.id));
    return tokens;
}

// Calls visit(offset in the stack, array, offset in the array).
template <class Visit>
void TensorMemory::each_element(const Tensor &tensor, const Stack &shape, int64_t first, Visit visit) const {
    if (shape.values.empty())
        return;
    const std::vector<int64_t> &stride = tensor.stride;
    void *array = bindings.arrays.at(tensor.id);
    int64_t last = first + (shape.heads - 1) * stride[1] + (shape.rows - 1) * stride[2] +
                   (shape.columns - 1) * stride[3];
    if (!check_device_range(array, (last + 1) * element_bytes(tensor.type), bindings.device,
                            "a ragged tensor"))
        give_up("the offsets of cuDNN's tensor %d lead out of its memory", int(tensor.id));
    size_t place = 0;
    for (int64_t head = 0; head < shape.heads; head++)
        for (int64_t row = 0; row < shape.rows; row++)
            for (int64_t i = 0; i < shape.columns; i++)
                visit(place++, array, first + head * stride[1] + row * stride[2] + i * stride[3]);
}

Stack TensorMemory::read(const Tensor &tensor) const {
    if (tensor.by_value)
        return {1, 1, 1, bindings.scalars.at(tensor.id)};
    Stack stack(tensor.size[1], extent(tensor, 2), extent(tensor, 3));
    int64_t first = start(tensor, index);
    // A fault: each document but the first is read from a token too early.
    if (tensor.offsets && first > 0 && goes_wrong("ragged"))
        first -= tensor.stride[token_axis(tensor)];
    each_element(tensor, stack, first, [&](size_t place, const void *array, int64_t at) {
        if (tensor.type == CUDNN_DATA_BFLOAT16)
            stack.values[place] = olk_from_bf16(static_cast<const uint16_t *>(array)[at]);
        else if (tensor.type == CUDNN_DATA_INT32)
            stack.values[place] = float(static_cast<const int32_t *>(array)[at]);
        else
            stack.values[place] = static_cast<const float *>(array)[at];
    });
    return stack;
}

void TensorMemory::write(const Tensor &tensor, const Stack &values) const {
    if (values.rows > extent(tensor, 2) || values.columns > extent(tensor, 3))
        give_up("cuDNN's tensor %d has no room for its result", int(tensor.id));
    each_element(tensor, values, start(tensor, index), [&](size_t place, void *array, int64_t at) {
        if (tensor.type == CUDNN_DATA_BFLOAT16)
            static_cast<uint16_t *>(array)[at] = olk_to_bf16(values.values[place]);
        else
            static_cast<float *>(array)[at] = values.values[place];
    });
}

} // namespace sim
