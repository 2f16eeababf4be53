add_executable(oarlock_command)
target_sources(
  oarlock_command PRIVATE
  export.c main.c plan.c tokenize.c train.c
  bench/collective_cases.c bench/collectives.c bench/command.c bench/kernel_table.c bench/roofline.c bench/ops.c
    bench/ops_output.c bench/profiled_model.c
  common/benchmark_job.c common/console.c common/failure.c common/option_parser.c common/progress.c
    common/shell.c common/startup.c common/trainer_front.c
  generate/answer.c generate/command.c generate/request.c generate/text_stream.c
  topo/check.c topo/check_verdict.c topo/command.c topo/facts.c topo/measure.c topo/measure_judge.c
    topo/measure_report.c topo/measure_rounds.c topo/show.c topo/svg.c topo/text.c)
target_sources(oarlock_command PRIVATE ${OARLOCK_UTIL_SOURCES})
add_subdirectory(report)
set_target_properties(oarlock_command PROPERTIES OUTPUT_NAME oarlock)
target_include_directories(oarlock_command PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(oarlock_command PRIVATE oarlock PkgConfig::jansson PkgConfig::popt m)
oarlock_wrap_io(oarlock_command)
