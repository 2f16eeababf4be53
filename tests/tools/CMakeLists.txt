# A sanitizer's report must not pass for the command's own status 1.
set(asan_options exitcode=23)

foreach(shim wrong_data slow_disk faulty_disk stalls)
  add_library(${shim} MODULE ${shim}.c)
  set_target_properties(${shim} PROPERTIES C_VISIBILITY_PRESET default
                                           LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)
  target_link_libraries(${shim} PRIVATE ${CMAKE_DL_LIBS})
  target_include_directories(${shim} PRIVATE $<TARGET_PROPERTY:oarlock,INTERFACE_INCLUDE_DIRECTORIES>)
endforeach()
target_link_libraries(stalls PRIVATE MPI::MPI_C)

# command_test(<file> <case> [<oarlock_test's argument>...]) runs the function test_<case> of <file>.sh.
function(command_test file case)
  oarlock_test(train.${case} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh ${file} ${case} ${ARGN}
               ENVIRONMENT OARLOCK=$<TARGET_FILE:oarlock_command> SPIRALS=$<TARGET_FILE:spirals>
                           RECOVER=$<TARGET_FILE:recover> SLOW_DISK=$<TARGET_FILE:slow_disk>
                           FAULTY_LIBRARY=$<TARGET_FILE:faulty_disk> WRONG_DATA=$<TARGET_FILE:wrong_data>
                           STALLS_LIBRARY=$<TARGET_FILE:stalls>
                           MPIEXEC=${MPIEXEC_EXECUTABLE} ASAN_OPTIONS=${asan_options})
endfunction()

command_test(training two_ranks DEVICES cpu sim-random gpu QUICK)
foreach(case built_in_model same_bits any_layout schedules uneven_data epochs defaults example)
  command_test(training ${case})
endforeach()
command_test(attention fast_attention DEVICES sim-late gpu)
command_test(attention packed_attention DEVICES sim-late sim-ampere gpu)
command_test(counting steady_steps DEVICES sim-late)
command_test(counting reading_ahead DEVICES sim-random gpu)
command_test(data records DEVICES cpu sim-random gpu)
foreach(case dry_run dated_chat_resumes tokenize)
  command_test(data ${case})
endforeach()
command_test(layouts all_axes DEVICES cpu sim-random gpu)
foreach(case idle_ranks bad_layouts)
  command_test(layouts ${case})
endforeach()
command_test(verify sound_layouts DEVICES cpu sim-late gpu)
command_test(verify verifies_in_f32 DEVICES sim-late gpu)
foreach(case lost_results names_stay_text generated_text_stays_text)
  command_test(console ${case})
endforeach()
foreach(case real_differences reference_fails slow_reference)
  command_test(verify ${case})
endforeach()
foreach(case rerun odd_paths)
  command_test(outputs ${case} QUICK)
endforeach()
foreach(case help patterns progress binding)
  command_test(outputs ${case})
endforeach()
foreach(case one_rank_sees_it out_of_memory)
  command_test(failures ${case} QUICK)
endforeach()
foreach(case bad_options bad_fault bad_data bad_models bad_out wrong_launcher divergence)
  command_test(failures ${case})
endforeach()

foreach(case back_end_errors halving non_finite)
  command_test(faults ${case} DEVICES cpu sim-random gpu)
endforeach()
foreach(case failed_link_zero failed_link_axes failed_link_mesh failed_link_while_growing long_steps slow_connection)
  command_test(links ${case} DEVICES sim-late TIMEOUT 300)
endforeach()
command_test(faults example_recovers DEVICES cpu sim-late QUICK)
foreach(case too_many_retries memory_limit one_reporter frozen_rank slow_save slow_start)
  command_test(faults ${case})
endforeach()
# The faults that end a job take a launch each, so the simulator has only half of them.
command_test(faults even_endings TIMEOUT 300)
command_test(faults odd_endings DEVICES cpu sim-late TIMEOUT 300)

foreach(case slow_file_calls dead_disk rank_freezes_while_another_writes paused_output frozen_start start_follows_timeout
             frozen_end frozen_exit_handlers late_rank_is_waited_for)
  command_test(hangs ${case})
endforeach()
command_test(drift drift_is_not_saved DEVICES cpu sim-late gpu)
foreach(case drift_gives_no_result drift_in_a_norm drift_between_updates)
  command_test(drift ${case})
endforeach()

command_test(resuming any_ranks DEVICES cpu sim-late gpu)
foreach(case running_again growing_by_epochs damage keeping model_without_a_checkpoint
             forgotten_dtype export)
  command_test(resuming ${case})
endforeach()
foreach(case killed_while_saving disk_fills_in_a_save leftovers signals long_validation launcher_signalled time_limits)
  command_test(interruptions ${case})
endforeach()

foreach(case best_is_kept best_survives_kills best_across_runs earlier_best_is_compared extension ruined_models dry_run_verdicts)
  command_test(best ${case})
endforeach()
foreach(case validation_outlasts_the_time export_outlasts_the_time every_signal_saves errors_save_first
             ends_wait_for_room)
  command_test(stopping ${case})
endforeach()

foreach(case recites sampling chats)
  command_test(generate ${case})
endforeach()
foreach(case taught_end_tokens end_of_turn_without_a_token run_without_fingerprints one_template spread_tokenizer
             misleading_folders stale_copies models_by_content)
  command_test(model_folders ${case})
endforeach()
command_test(resuming first_format)
command_test(resuming other_optimizers)

command_test(planning memory_cap DEVICES cpu sim-late gpu)
foreach(case chosen_layouts advice_counts_on_tensor_ranks listed_command_runs named_machines mfu_and_run_time
             small_batches idle_gpus described_gpu)
  command_test(planning ${case})
endforeach()
command_test(planning unknown_gpu DEVICES sim-late)

command_test(coverage every_token DEVICES cpu gpu)
foreach(case deep_patterns own_output held_out_files)
  command_test(coverage ${case})
endforeach()
foreach(case logs_are_no_data changed_files_are_named refused_files_are_listed odd_records data_paths_may_differ)
  command_test(source_trees ${case})
endforeach()
foreach(case stale_data rewritten_data truncated_at_start)
  command_test(changing_data ${case})
endforeach()
foreach(case earlier_epoch earlier_files earlier_records)
  command_test(migration ${case})
endforeach()

foreach(case marked_records records_by_content written_end_tokens line_ends)
  command_test(reading ${case})
endforeach()

foreach(case export_spares_others finished_models_stay train_spares_others obstacles_appear links_and_modes_stay
             copies_stay_private single_files exports_lose_no_model resumed_runs_stay_private drafts_spare_others)
  command_test(ownership ${case})
endforeach()
foreach(case killed_export killed_over_source killed_restart damaged_model damaged_source disk_without_modes
             copied_export write_protection failing_logs log_at_its_limit)
  command_test(durability ${case})
endforeach()
