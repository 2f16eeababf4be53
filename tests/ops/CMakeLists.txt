add_library(test_arrays STATIC array.c)
target_link_libraries(test_arrays PUBLIC test_support oarlock)
add_library(op_table STATIC arrival.c cases.c problem.c references.c tables.c)
target_sources(op_table PRIVATE images.c gathers.c pytorch/images.c pytorch/losses.c pytorch/gathers.c)
target_sources(op_table PRIVATE maths_cases.c maths_references.c pytorch/maths.c pytorch/views.c)
target_link_libraries(op_table PUBLIC test_arrays)
# The cases in the tables leave out what is zero.
target_compile_options(op_table PUBLIC -Wno-missing-field-initializers)

oarlock_test_program(test_ops main.c bad_calls.c casts.c dropout.c maths.c memory.c pytorch.c table.c)
target_sources(test_ops PRIVATE image_calls.c gather_calls.c refusals.c)
target_link_libraries(test_ops PRIVATE op_table)

foreach(isa baseline avx2 avx512)
  oarlock_test(ops.${isa} COMMAND test_ops ENVIRONMENT OARLOCK_CPU_ISA=${isa} OMP_NUM_THREADS=1)
endforeach()
oarlock_test(ops.threads COMMAND test_ops ENVIRONMENT OMP_NUM_THREADS=3 OMP_WAIT_POLICY=passive)
oarlock_test(ops COMMAND test_ops DEVICES sim-late sim-random ptx gpu TIMEOUT 500)

# The arguments are the tensor-parallel size and the draws for each case. Each launch has its own instruction set.
oarlock_test_program(test_op_placements placements.c)
target_link_libraries(test_op_placements PRIVATE op_table)
oarlock_test(ops.placements COMMAND test_op_placements 2 4 RANKS 2 QUICK)
oarlock_test(ops.placements COMMAND test_op_placements 3 3 RANKS 3 ENVIRONMENT OARLOCK_CPU_ISA=avx2)
oarlock_test(ops.placements COMMAND test_op_placements 2 2 RANKS 4 ENVIRONMENT OARLOCK_CPU_ISA=baseline)
oarlock_test(ops.placements COMMAND test_op_placements 2 0 RANKS 2 DEVICES sim-late)
oarlock_test(ops.placements COMMAND test_op_placements 3 0 RANKS 3 DEVICES sim-random)
oarlock_test(ops.placements COMMAND test_op_placements 2 1 RANKS 2 DEVICES gpu TIMEOUT 500)

oarlock_test_program(test_local_samples local_samples.c)
target_link_libraries(test_local_samples PRIVATE test_arrays)
oarlock_test(ops.local_samples COMMAND test_local_samples RANKS 3 DEVICES cpu sim-late gpu)

set(mnist_test ${CMAKE_CURRENT_SOURCE_DIR}/mnist.sh)
oarlock_test(mnist.reads COMMAND ${mnist_test} reads ${MPIEXEC_EXECUTABLE} $<TARGET_FILE:mnist> NEEDS mnist)
oarlock_test(mnist.learns COMMAND ${mnist_test} learns ${MPIEXEC_EXECUTABLE} $<TARGET_FILE:mnist> NEEDS mnist TIMEOUT 300)
set_tests_properties(mnist.learns.cpu PROPERTIES PROCESSORS 2)
