oarlock_test_program(test_tensors test_tensors.c)
oarlock_test(tensors COMMAND test_tensors DEVICES cpu sim-late sim-newest gpu QUICK)

oarlock_test_program(test_quota INTERNAL test_quota.c ../io/scratch.c)
oarlock_test(quota COMMAND test_quota QUICK)
