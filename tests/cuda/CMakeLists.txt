# The plug-in's tables, called directly: what the op table cannot reach through the public API.
oarlock_test_program(test_cuda INTERNAL test_cuda.c twins.c)
oarlock_test(cuda.tables COMMAND test_cuda DEVICES sim-late gpu TIMEOUT 300)
