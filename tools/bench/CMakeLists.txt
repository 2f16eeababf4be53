add_executable(bench_errors errors/counters.c errors/main.c errors/overhead.c errors/recovery.c errors/timing.c)
# It calls only the public API, but links the library's objects so that counters.c can stand between them.
target_link_libraries(bench_errors PRIVATE oarlock_objects PkgConfig::popt)
foreach(function pthread_create olk_monitor_count_sent olk_monitor_vote olk_monitor_watch olk_monitor_note_progress)
  target_link_options(bench_errors PRIVATE LINKER:--wrap=${function})
endforeach()

add_executable(bench_tiny_ops tiny_ops.c)
target_link_libraries(bench_tiny_ops PRIVATE oarlock)
