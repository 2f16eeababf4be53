oarlock_test_program(test_collectives test_collectives.c)
oarlock_test(collectives COMMAND test_collectives RANKS 1 2 3 QUICK)
oarlock_test(collectives COMMAND test_collectives RANKS 8)
oarlock_test(collectives COMMAND test_collectives DEVICES sim-late sim-newest RANKS 3)
oarlock_test(collectives COMMAND test_collectives DEVICES sim-random gpu RANKS 4)

oarlock_test_program(test_shared_errors test_shared_errors.c)
oarlock_test(shared_errors COMMAND test_shared_errors DEVICES cpu sim-random gpu RANKS 3 QUICK)

oarlock_test_program(test_monitor INTERNAL test_monitor.c)
oarlock_test(monitor COMMAND test_monitor QUICK)
