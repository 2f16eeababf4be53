// The arithmetic behind cudnnBackendExecute. A graph runs once for each index of its tensors' first
// dimension, on only the tokens that the index has. A ragged batch therefore costs what its documents do.
#include <algorithm>
#include <cmath>

#include "tests/sim/cudnn_memory.h"
#include "tests/sim/gate.h"
#include "tests/sim/settings.h"

namespace sim {
namespace {

// An operand's row, with its step along that: 0 where it is broadcast.
struct Row {
    const float *values;
    int64_t step;

    float operator[](int64_t column) const {
        return values[column * step];
    }
};

// An operand, which is broadcast along the dimensions that are declared to be 1.
struct Operand {
    const Stack *stack = nullptr;
    const Tensor *declared = nullptr;

    Row row(int64_t head, int64_t number) const {
        static const float zero = 0;
        if (!stack)
            return {&zero, 0};
        const std::vector<int64_t> &size = declared->size;
        return {stack->row(size[1] == 1 ? 0 : head, size[2] == 1 ? 0 : number), size[3] != 1};
    }
};

template <class Function>
void fill(Stack &y, const Operand &x, const Operand &b, const Operand &condition, Function function) {
    for (int64_t head = 0; head < y.heads; head++)
        for (int64_t row = 0; row < y.rows; row++) {
            const float *xs = x.stack->row(head, row);
            Row bs = b.row(head, row), conditions = condition.row(head, row);
            float *ys = y.row(head, row);
            for (int64_t i = 0; i < y.columns; i++)
                ys[i] = function(xs[i], bs[i], conditions[i]);
        }
}

void apply(int64_t mode, Stack &y, const Operand &xs, const Operand &bs, const Operand &conditions) {
    auto with = [&](auto function) { fill(y, xs, bs, conditions, function); };
    switch (mode) {
    case CUDNN_POINTWISE_IDENTITY:
        return with([](float x, float, float) { return x; });
    case CUDNN_POINTWISE_ADD:
        return with([](float x, float b, float) { return x + b; });
    case CUDNN_POINTWISE_SUB:
        return with([](float x, float b, float) { return x - b; });
    case CUDNN_POINTWISE_MUL:
        return with([](float x, float b, float) { return x * b; });
    case CUDNN_POINTWISE_DIV:
        return with([](float x, float b, float) { return x / b; });
    case CUDNN_POINTWISE_EXP:
        return with([](float x, float, float) { return expf(x); });
    case CUDNN_POINTWISE_LOG:
        return with([](float x, float, float) { return logf(x); });
    case CUDNN_POINTWISE_CMP_GE:
        return with([](float x, float b, float) { return x >= b; });
    case CUDNN_POINTWISE_CMP_GT:
        return with([](float x, float b, float) { return x > b; });
    case CUDNN_POINTWISE_CMP_LT:
        return with([](float x, float b, float) { return x < b; });
    case CUDNN_POINTWISE_LOGICAL_AND:
        return with([](float x, float b, float) { return x != 0 && b != 0; });
    case CUDNN_POINTWISE_BINARY_SELECT:
        return with([](float x, float b, float condition) { return condition != 0 ? x : b; });
    default:
        give_up("cuDNN's pointwise mode %d is not simulated", int(mode));
    }
}

void number(Stack &y, int64_t axis) {
    // A small fault: one late row of each matrix has the index of the next.
    int64_t wrong_row = goes_wrong("cudnn") ? 100 : -1;
    for (int64_t head = 0; head < y.heads; head++)
        for (int64_t row = 0; row < y.rows; row++)
            for (int64_t i = 0; i < y.columns; i++)
                y.row(head, row)[i] = float(axis == 2 ? row + (row == wrong_row) : i);
}

// The heads of `b` are each shared by a group of those of `a`.
void multiply(Stack &c, const Stack &a, const Stack &b, int64_t depth) {
    for (int64_t head = 0; head < c.heads; head++)
        for (int64_t row = 0; row < c.rows; row++) {
            float *__restrict sums = c.row(head, row);
            const float *factors = a.row(head, row), *terms = b.row(head / (c.heads / b.heads), 0);
            for (int64_t k = 0; k < depth; k++, terms += b.columns)
                for (int64_t i = 0; i < c.columns; i++)
                    sums[i] += factors[k] * terms[i];
        }
}

// One index of the first dimension.
class Run {
  public:
    Run(const Bindings &given, int64_t batch_index) : memory(given, batch_index) {}

    void perform(const Descriptor &operation) {
        current = &operation;
        if (operation.type == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
            pointwise();
        else if (operation.type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
            matmul();
        else if (operation.type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
            reduce();
        else if (operation.type == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
            reshape();
        else
            give_up("cuDNN's operation %d is not simulated", int(operation.type));
    }

    void forget(int64_t id) {
        stacks.erase(id);
    }

  private:
    void pointwise() {
        const Descriptor &maths = current->reference(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
        int64_t mode = maths.number(CUDNN_ATTR_POINTWISE_MODE);
        const Tensor &result = tensor(CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
        Operand x = operand(CUDNN_ATTR_OPERATION_POINTWISE_XDESC);
        Stack y(x.stack->heads, std::min(x.stack->rows, memory.extent(result, 2)), x.stack->columns);
        if (mode == CUDNN_POINTWISE_GEN_INDEX)
            number(y, maths.number(CUDNN_ATTR_POINTWISE_AXIS));
        else
            apply(mode, y, x, covering(y, CUDNN_ATTR_OPERATION_POINTWISE_BDESC),
                  covering(y, CUDNN_ATTR_OPERATION_POINTWISE_TDESC));
        keep(result, std::move(y));
    }

    void matmul() {
        const Stack &a = *operand(CUDNN_ATTR_OPERATION_MATMUL_ADESC).stack,
                    &b = *operand(CUDNN_ATTR_OPERATION_MATMUL_BDESC).stack;
        const Tensor &result = tensor(CUDNN_ATTR_OPERATION_MATMUL_CDESC);
        int64_t m = size_or(CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, result.size[2]);
        int64_t n = size_or(CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC, result.size[3]);
        int64_t k = size_or(CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC,
                            tensor(CUDNN_ATTR_OPERATION_MATMUL_ADESC).size[3]);
        if (m > a.rows || n > b.columns || k > std::min(a.columns, b.rows))
            give_up("the matmul into cuDNN's tensor %d is larger than its operands", int(result.id));
        Stack c(a.heads, m, n);
        multiply(c, a, b, k);
        keep(result, std::move(c));
    }

    // Over the columns, or over each group of heads.
    void reduce() {
        const Descriptor &maths = current->reference(CUDNN_ATTR_OPERATION_REDUCTION_DESC);
        bool adds = maths.number(CUDNN_ATTR_REDUCTION_OPERATOR) == CUDNN_REDUCE_TENSOR_ADD;
        const Stack &x = *operand(CUDNN_ATTR_OPERATION_REDUCTION_XDESC).stack;
        const Tensor &result = tensor(CUDNN_ATTR_OPERATION_REDUCTION_YDESC);
        int64_t step = result.size[3] != 1;
        Stack y(result.size[1], x.rows, step ? x.columns : 1, adds ? 0 : -INFINITY);
        for (int64_t head = 0; head < x.heads; head++)
            for (int64_t row = 0; row < x.rows; row++) {
                const float *terms = x.row(head, row);
                float *total = y.row(head / (x.heads / y.heads), row);
                for (int64_t i = 0; i < x.columns; i++, total += step)
                    *total = adds ? *total + terms[i] : std::max(*total, terms[i]);
            }
        keep(result, std::move(y));
    }

    void reshape() {
        Operand x = operand(CUDNN_ATTR_OPERATION_RESHAPE_XDESC);
        const Tensor &result = tensor(CUDNN_ATTR_OPERATION_RESHAPE_YDESC);
        if (result.stride[2] != x.declared->stride[3] || result.stride[3] != x.declared->stride[2])
            give_up("only a reshape that transposes is simulated");
        Stack y(x.stack->heads, x.stack->columns, x.stack->rows);
        for (int64_t head = 0; head < y.heads; head++)
            for (int64_t row = 0; row < y.rows; row++)
                for (int64_t i = 0; i < y.columns; i++)
                    y.row(head, row)[i] = x.stack->row(head, i)[row];
        keep(result, std::move(y));
    }

    const Tensor &tensor(int name) const {
        return memory.tensor(current->reference(name));
    }

    // One in memory is read anew, in case another has overwritten it.
    Operand operand(int name) {
        const Tensor &declared = tensor(name);
        if (!declared.is_virtual)
            stacks.insert_or_assign(declared.id, memory.read(declared));
        return {&stacks.at(declared.id), &declared};
    }

    // Empty if the operation has no such tensor.
    Operand covering(const Stack &result, int name) {
        if (!current->references.count(name))
            return {};
        Operand found = operand(name);
        if (found.declared->size[2] != 1 && found.stack->rows < result.rows)
            give_up("cuDNN's tensor %d has too few tokens for its operation", int(found.declared->id));
        return found;
    }

    int64_t size_or(int override_name, int64_t declared) {
        return current->references.count(override_name) ? int64_t(operand(override_name).stack->values[0])
                                                        : declared;
    }

    void keep(const Tensor &result, Stack values) {
        if (!result.is_virtual)
            return memory.write(result, values);
        if (result.type == CUDNN_DATA_BFLOAT16)
            values.round_to_bf16();
        stacks.insert_or_assign(result.id, std::move(values));
    }

    TensorMemory memory;
    const Descriptor *current = nullptr;
    std::map<int64_t, Stack> stacks; // by tensors' ids
};

} // namespace

void run_operations(const std::vector<DescriptorRef> &operations, const Bindings &bindings) {
    // A long document's matrices are large, and each is freed after its last use.
    std::map<int64_t, const Descriptor *> last_uses;
    int64_t batch = 1;
    for (const DescriptorRef &operation : operations)
        for (const Tensor &tensor : tensors_of(*operation)) {
            last_uses[tensor.id] = operation.get();
            batch = std::max(batch, tensor.size[0]);
        }
    for (int64_t index = 0; index < batch; index++) {
        Run run(bindings, index);
        for (const DescriptorRef &operation : operations) {
            run.perform(*operation);
            for (const auto &[id, last_use] : last_uses)
                if (last_use == operation.get())
                    run.forget(id);
        }
    }
}

} // namespace sim
