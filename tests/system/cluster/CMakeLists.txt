# two-hosts.sh and slurm.sh need root, and are run by hand.

# The benchmark checks its own errors and counters. Its times are not judged.
oarlock_test(bench.recovery COMMAND bench_errors recovery --errors 6 RANKS 3)
oarlock_test(bench.overhead COMMAND bench_errors overhead --steps 2 --batch 2 --seq-len 8 RANKS 2)

oarlock_test(gpu_check.script COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/gpu-check.sh)
oarlock_test(gpu_check.table COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/gpu-table.sh ${Python3_EXECUTABLE}
                                     $<TARGET_FILE:oarlock_command> DEVICES sim-late NEEDS Python3_FOUND UNSANITIZED)
