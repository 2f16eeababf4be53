# The kernels at AVX-512's vector width but without its instructions, so that any processor tests that form.
oarlock_cpu_kernels(wide 16 -Wno-psabi)

oarlock_test_program(test_scalar test_scalar.c)
oarlock_test(kernels.scalar COMMAND test_scalar QUICK)

foreach(name matmul attention rows parts convolution)
  oarlock_test_program(test_cpu_${name} INTERNAL test_${name}.c variants.c $<TARGET_OBJECTS:oarlock_cpu_wide>)
  # Three threads that spin would starve each other on two cores.
  oarlock_test(kernels.${name} COMMAND test_cpu_${name} ENVIRONMENT OMP_WAIT_POLICY=passive QUICK)
endforeach()
if(OARLOCK_HAS_ONEDNN)
  target_compile_definitions(test_cpu_matmul PRIVATE HAS_ONEDNN)
  target_compile_definitions(test_cpu_convolution PRIVATE HAS_ONEDNN)
endif()
