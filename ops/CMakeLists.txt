target_sources(
  oarlock_objects PRIVATE
  checks.c
  autograd/backward.c autograd/grad_mode.c autograd/gradient.c autograd/rematerialize.c autograd/training.c
  custom/backward.c custom/dims.c custom/forward.c custom/use.c
  image/convolution.c image/geometry.c image/im2col.c image/pooling.c
  interop/dlpack.c interop/tensor.c
  kernels/cost.c kernels/launch.c
  math/broadcast.c math/elementwise.c math/reduce.c
  nn/activation.c nn/attention.c nn/batched_matmul.c nn/cross_entropy.c nn/dropout.c nn/embedding.c nn/id_runs.c
    nn/joined.c nn/linear.c nn/loss.c nn/matmul.c nn/norm.c nn/rope.c nn/softmax.c
  shape/append.c shape/concatenate.c shape/copy.c shape/gather.c shape/strided_rows.c shape/view.c
  sharding/collectives.c sharding/move.c sharding/redistribute.c sharding/rule.c)
