# The kernels at AVX-512's vector width but without its instructions, so that any processor tests that form.
oarlock_cpu_kernels(wide 16 -Wno-psabi)

oarlock_test_program(test_scalar test_scalar.c)
oarlock_test(kernels.scalar COMMAND test_scalar QUICK)

foreach(name matmul attention rows shards convolution)
  oarlock_test_program(test_cpu_${name} INTERNAL test_${name}.c variants.c $<TARGET_OBJECTS:oarlock_cpu_wide>)
endforeach()

# Three threads that spin would starve each other on two cores.
set(passive OMP_WAIT_POLICY=passive)
foreach(isa wide avx2 avx512)
  foreach(name matmul attention rows shards convolution)
    oarlock_test(kernels.${name}.${isa} COMMAND test_cpu_${name} ENVIRONMENT OARLOCK_TEST_ISA=${isa} ${passive} QUICK)
  endforeach()
endforeach()
foreach(name matmul convolution)
  oarlock_test(kernels.${name}.onednn COMMAND test_cpu_${name} onednn ENVIRONMENT ${passive} NEEDS OARLOCK_HAS_ONEDNN QUICK)
endforeach()

oarlock_test_program(test_hash INTERNAL test_hash.c)
oarlock_test(kernels.hash COMMAND test_hash DEVICES cpu sim-late ptx gpu ENVIRONMENT ${passive} QUICK)
