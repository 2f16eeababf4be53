oarlock_test_program(test_peaks test_peaks.c subject.c)
oarlock_test(plan.peaks COMMAND test_peaks ${PROJECT_SOURCE_DIR}/tests/models/fixtures/gpt2 RANKS 4)
oarlock_test(plan.peaks COMMAND test_peaks ${PROJECT_SOURCE_DIR}/tests/models/fixtures/gpt2 DEVICES sim-late gpu RANKS 2)

oarlock_test_program(test_search INTERNAL test_search.c subject.c)
oarlock_test(plan.search COMMAND test_search QUICK)
