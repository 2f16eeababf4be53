add_library(errors_harness STATIC harness.c mlp.c)
target_link_libraries(errors_harness PUBLIC test_layout oarlock MPI::MPI_C ${CMAKE_DL_LIBS})

oarlock_test_program(test_errors main.c gpu_runtime.c leaks.c mismatches.c one_fails.c patience.c recovery.c
                     start_up.c every_point.c votes.c)
target_link_libraries(test_errors PRIVATE errors_harness)
oarlock_test(errors.shared COMMAND test_errors start_up one_fails mismatches DEVICES cpu sim-late RANKS 4)
oarlock_test(errors.gpu_runtime COMMAND test_errors gpu_runtime DEVICES sim-late RANKS 4)
oarlock_test(errors.patience COMMAND test_errors patience RANKS 4)
oarlock_test(errors.recovery COMMAND test_errors votes recovery leaks DEVICES cpu RANKS 4 QUICK)
oarlock_test(errors.recovery COMMAND test_errors votes recovery leaks DEVICES sim-random RANKS 3)
oarlock_test(errors.recovery COMMAND test_errors votes recovery leaks DEVICES sim-newest RANKS 2)
oarlock_test(errors.every_point COMMAND test_errors every_point RANKS 2 4)
oarlock_test(errors.every_point COMMAND test_errors every_point DEVICES sim-random RANKS 2)

# Real GPUs take seconds to start NCCL, so they get a sample: see docs/contributing/gpu-check.md.
string(JOIN , cases one_rank_fails* an_allocation_fails*pp2* the_first_cause* a_rank_that_must_empty* a_failed_save*
       a_ring_receives_first a_rank_goes_straight*)
oarlock_test(errors.shared COMMAND test_errors start_up one_fails mismatches DEVICES gpu RANKS 4 TIMEOUT 300
             ENVIRONMENT OARLOCK_TEST_CASES=${cases})
string(JOIN , cases ranks_that_fail_at_once* errors_during_recovery*zero1* non_finite_steps* a_dropped_step*pp2*
       a_failed_build* what_an_aborted_collective* recoveries_and_failed_jobs*)
oarlock_test(errors.recovery COMMAND test_errors --brief votes recovery leaks DEVICES gpu RANKS 2 TIMEOUT 300
             ENVIRONMENT OARLOCK_TEST_CASES=${cases})

oarlock_test_program(test_fatal fatal.c)
target_link_libraries(test_fatal PRIVATE errors_harness)
function(fatal_test scenario)
  oarlock_test(errors.fatal.${scenario} DEVICES ${ARGN}
               COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/fatal.sh $<TARGET_FILE:test_fatal> ${scenario}
                       ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG})
endfunction()
fatal_test(silent cpu sim-late gpu)
fatal_test(stopped_0 cpu)
fatal_test(stopped_1 sim-late gpu)
fatal_test(split cpu sim-late)
fatal_test(absent cpu)

oarlock_test_program(test_every_call every_call.c)
target_link_libraries(test_every_call PRIVATE errors_harness)
# Rank 0 makes every kind of call, ncclGetUniqueId too. The stacks alone reach each call site, which is what
# sanitizers need, in far fewer jobs.
oarlock_test(errors.every_stack COMMAND test_every_call 0 *stack* "dp2 zero1" DEVICES sim-random RANKS 2 TIMEOUT 400)
oarlock_test(errors.every_call COMMAND test_every_call 0 *numbered* dp2 DEVICES sim-newest RANKS 2 TIMEOUT 400
             UNSANITIZED)
