# The plug-in's tables, called directly: what the op table cannot reach through the public API.
oarlock_test_program(test_cuda INTERNAL test_cuda.c twins.c)
oarlock_test(cuda.tables COMMAND test_cuda DEVICES sim-late gpu TIMEOUT 300)

oarlock_test_program(test_cuda_attention INTERNAL test_attention.c twins.c)
oarlock_test(cuda.attention COMMAND test_cuda_attention DEVICES sim-late)
oarlock_test(cuda.attention COMMAND test_cuda_attention large DEVICES gpu)
