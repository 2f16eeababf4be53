// The arithmetic behind cudnnBackendExecute, on tensors of four dimensions. Virtual ones are laid out by
// their strides like any other, so a reshape only reads the same elements in another way.
#include <array>
#include <cmath>

#include "runtime/scalar.h"
#include "tests/sim/cudnn.h"
#include "tests/sim/gate.h"
#include "tests/sim/settings.h"

namespace sim {

Tensor::Tensor(const Descriptor &descriptor)
    : id(descriptor.number(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
      type(descriptor.number(CUDNN_ATTR_TENSOR_DATA_TYPE)),
      size(descriptor.numbers.at(CUDNN_ATTR_TENSOR_DIMENSIONS)),
      stride(descriptor.numbers.at(CUDNN_ATTR_TENSOR_STRIDES)),
      is_virtual(descriptor.number(CUDNN_ATTR_TENSOR_IS_VIRTUAL)),
      by_value(descriptor.number(CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {}

size_t Tensor::bytes() const {
    size_t last = 0;
    for (size_t i = 0; i < size.size(); i++)
        last += (size[i] - 1) * stride[i];
    return (last + 1) * (type == CUDNN_DATA_BFLOAT16 ? 2 : 4);
}

namespace {

using Index = std::array<int64_t, 4>;

// A tensor with its memory. It is broadcast along dimensions of 1, and over a group of heads.
struct View {
    char *data = nullptr;
    bool is_bf16 = false;
    Index size{}, stride{};
    int64_t group = 1;

    int64_t offset(const Index &at) const {
        return at[0] * stride[0] + at[1] / group * stride[1] + at[2] * stride[2] + at[3] * stride[3];
    }
    float load(int64_t place) const {
        return is_bf16 ? olk_from_bf16(reinterpret_cast<uint16_t *>(data)[place])
                       : reinterpret_cast<float *>(data)[place];
    }
    void store(int64_t place, float value) const {
        if (is_bf16)
            reinterpret_cast<uint16_t *>(data)[place] = olk_to_bf16(value);
        else
            reinterpret_cast<float *>(data)[place] = value;
    }
    float operator[](const Index &at) const {
        return load(offset(at));
    }
};

template <class Visit>
void each_index(const Index &size, Visit visit) {
    for (int64_t i = 0; i < size[0]; i++)
        for (int64_t j = 0; j < size[1]; j++)
            for (int64_t k = 0; k < size[2]; k++)
                for (int64_t l = 0; l < size[3]; l++)
                    visit(Index{i, j, k, l});
}

float apply(int64_t mode, float x, float b, float condition) {
    switch (mode) {
    case CUDNN_POINTWISE_IDENTITY:
        return x;
    case CUDNN_POINTWISE_ADD:
        return x + b;
    case CUDNN_POINTWISE_SUB:
        return x - b;
    case CUDNN_POINTWISE_MUL:
        return x * b;
    case CUDNN_POINTWISE_DIV:
        return x / b;
    case CUDNN_POINTWISE_EXP:
        return expf(x);
    case CUDNN_POINTWISE_LOG:
        return logf(x);
    case CUDNN_POINTWISE_CMP_GE:
        return x >= b;
    case CUDNN_POINTWISE_CMP_GT:
        return x > b;
    case CUDNN_POINTWISE_BINARY_SELECT:
        return condition != 0 ? x : b;
    default:
        give_up("cuDNN's pointwise mode %d is not simulated", int(mode));
    }
}

class Run {
  public:
    explicit Run(const Bindings &given) : bindings(given) {}

    void pointwise(const Descriptor &operation) {
        const Descriptor &maths = operation.reference(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
        int64_t mode = maths.number(CUDNN_ATTR_POINTWISE_MODE);
        View x = view(operation, CUDNN_ATTR_OPERATION_POINTWISE_XDESC),
             b = view(operation, CUDNN_ATTR_OPERATION_POINTWISE_BDESC),
             condition = view(operation, CUDNN_ATTR_OPERATION_POINTWISE_TDESC),
             y = view(operation, CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
        int64_t axis = mode == CUDNN_POINTWISE_GEN_INDEX ? maths.number(CUDNN_ATTR_POINTWISE_AXIS) : -1;
        // A small fault: one late row of each matrix has the index of the next.
        int64_t wrong_row = axis == 2 && goes_wrong("cudnn") ? 100 : -1;
        each_index(y.size, [&](const Index &at) {
            y.store(y.offset(at), axis >= 0 ? float(at[axis] + (at[2] == wrong_row))
                                            : apply(mode, x[at], b[at], condition[at]));
        });
    }

    void matmul(const Descriptor &operation) {
        View a = view(operation, CUDNN_ATTR_OPERATION_MATMUL_ADESC),
             b = view(operation, CUDNN_ATTR_OPERATION_MATMUL_BDESC),
             c = view(operation, CUDNN_ATTR_OPERATION_MATMUL_CDESC);
        b.group = c.size[1] / b.size[1];
        each_index(c.size, [&](const Index &at) {
            int64_t row = a.offset({at[0], at[1], at[2], 0}), column = b.offset({at[0], at[1], 0, at[3]});
            float sum = 0;
            for (int64_t k = 0; k < a.size[3]; k++)
                sum += a.load(row + k * a.stride[3]) * b.load(column + k * b.stride[2]);
            c.store(c.offset(at), sum);
        });
    }

    void reduce(const Descriptor &operation) {
        const Descriptor &maths = operation.reference(CUDNN_ATTR_OPERATION_REDUCTION_DESC);
        bool adds = maths.number(CUDNN_ATTR_REDUCTION_OPERATOR) == CUDNN_REDUCE_TENSOR_ADD;
        View x = view(operation, CUDNN_ATTR_OPERATION_REDUCTION_XDESC),
             y = view(operation, CUDNN_ATTR_OPERATION_REDUCTION_YDESC);
        Index parts = {1, x.size[1] / y.size[1], 1, x.size[3] / y.size[3]};
        each_index(y.size, [&](const Index &at) {
            float total = adds ? 0 : -INFINITY;
            each_index(parts, [&](const Index &part) {
                float term = x[{at[0], at[1] * parts[1] + part[1], at[2], at[3] * parts[3] + part[3]}];
                total = adds ? total + term : fmaxf(total, term);
            });
            y.store(y.offset(at), total);
        });
    }

    void reshape(const Descriptor &operation) {
        View x = view(operation, CUDNN_ATTR_OPERATION_RESHAPE_XDESC),
             y = view(operation, CUDNN_ATTR_OPERATION_RESHAPE_YDESC);
        each_index(x.size, [&](const Index &at) { y.store(x.offset(at), x[at]); });
    }

  private:
    // All zeros if the operation has no such tensor.
    View view(const Descriptor &operation, int name) {
        View made;
        made.data = reinterpret_cast<char *>(&zero);
        if (!operation.references.count(name))
            return made;
        Tensor tensor(operation.reference(name));
        void *data = nullptr;
        if (tensor.is_virtual)
            data =
                virtuals.try_emplace(tensor.id, tensor.bytes() / sizeof(float) + 1, NAN).first->second.data();
        else
            data = tensor.by_value ? &bindings.scalars.at(tensor.id) : bindings.arrays.at(tensor.id);
        made.data = static_cast<char *>(data);
        made.is_bf16 = tensor.type == CUDNN_DATA_BFLOAT16;
        for (int i = 0; i < 4; i++) {
            made.size[i] = tensor.size.at(i);
            made.stride[i] = tensor.size[i] == 1 ? 0 : tensor.stride.at(i);
        }
        return made;
    }

    float zero = 0;
    Bindings bindings;
    std::map<int64_t, std::vector<float>> virtuals;
};

} // namespace

void run_operations(const std::vector<DescriptorRef> &operations, const Bindings &bindings) {
    Run run(bindings);
    for (const DescriptorRef &operation : operations) {
        if (operation->type == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
            run.pointwise(*operation);
        else if (operation->type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
            run.matmul(*operation);
        else if (operation->type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
            run.reduce(*operation);
        else if (operation->type == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
            run.reshape(*operation);
        else
            give_up("cuDNN's operation %d is not simulated", int(operation->type));
    }
}

} // namespace sim
