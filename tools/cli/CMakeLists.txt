add_executable(oarlock_command)
target_sources(
  oarlock_command PRIVATE
  eval.c export.c main.c tokenize.c
  bench/collective_cases.c bench/collectives.c bench/command.c bench/kernel_table.c bench/roofline.c bench/ops.c
    bench/ops_output.c bench/profiled_model.c
  common/batches.c common/benchmark_job.c common/console.c common/failure.c common/option_parser.c common/progress.c
    common/shell.c common/startup.c
  data/cut_files.c data/file_search.c data/logs.c data/own_files.c data/patterns.c data/preview.c data/reading.c
  generate/answer.c generate/command.c generate/hint.c generate/request.c generate/text_stream.c
  plan/command.c plan/listing.c
  topo/check.c topo/check_verdict.c topo/command.c topo/facts.c topo/measure.c topo/measure_judge.c
    topo/measure_report.c topo/measure_rounds.c topo/show.c topo/svg.c topo/text.c
  train/command.c train/data_changes.c train/evaluation.c train/failure.c train/lock.c train/fitting.c
    train/handover.c train/identity.c train/inputs.c train/layout.c train/log_file.c train/loop.c train/metrics.c
    train/migration.c train/observer.c train/options.c train/origin.c train/outcome.c train/output.c train/patience.c
    train/plan.c train/position.c train/previous.c train/recovery.c train/repair.c train/results.c train/resume.c
    train/saver.c train/scores.c train/serving.c train/session.c train/shelf.c train/stop.c train/summary.c
    train/tensorboard.c train/warnings.c train/workload.c
  verify/command.c verify/verdict.c verify/weights.c)
target_sources(oarlock_command PRIVATE ${OARLOCK_UTIL_SOURCES})
add_subdirectory(report)
set_target_properties(oarlock_command PROPERTIES OUTPUT_NAME oarlock)
target_include_directories(oarlock_command PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(oarlock_command PRIVATE oarlock PkgConfig::jansson PkgConfig::popt m)
oarlock_wrap_io(oarlock_command)
