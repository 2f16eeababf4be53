oarlock_test_program(test_ops main.c array.c arrival.c bad_calls.c cases.c casts.c dropout.c memory.c references.c table.c)
# Rows of the tables leave out what is zero.
target_compile_options(test_ops PRIVATE -Wno-missing-field-initializers)

# OARLOCK_CPU_ISA only lowers the instruction set, so a processor without one repeats its best.
oarlock_test(ops.avx512 COMMAND test_ops ENVIRONMENT OARLOCK_CPU_ISA=avx512 OMP_NUM_THREADS=1 QUICK)
foreach(isa baseline avx2)
  oarlock_test(ops.${isa} COMMAND test_ops ENVIRONMENT OARLOCK_CPU_ISA=${isa} OMP_NUM_THREADS=1)
endforeach()
oarlock_test(ops.threads COMMAND test_ops ENVIRONMENT OMP_NUM_THREADS=3 OMP_WAIT_POLICY=passive)
oarlock_test(ops COMMAND test_ops DEVICES sim-late sim-random gpu TIMEOUT 500)
