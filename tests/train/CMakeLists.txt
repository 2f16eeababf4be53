# The trainer's C API, its table of options, and the examples that use it. tests/tools has the command's tests.
oarlock_test_program(test_trainer test_trainer.c runs.c toy.c)
target_link_libraries(test_trainer PRIVATE MPI::MPI_C)
target_compile_definitions(test_trainer PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/models/fixtures")
oarlock_test(trainer.api COMMAND test_trainer RANKS 2 QUICK)
# All cases but trains_a_custom_model, which counts reads: on cuda a prefetched batch is read again after a validation.
string(JOIN , cases stops_* halves_* one_ranks_* refuses_* evaluates_* explains_* takes_* judges_* other_actions_*
       trains_a_language_model_* trains_only_* trains_a_custom_model_on_files a_callback_* the_head_* runs_on_* prints_*)
oarlock_test(trainer.api COMMAND test_trainer RANKS 2 DEVICES sim-late ENVIRONMENT OARLOCK_TEST_CASES=${cases})

oarlock_test_program(test_trainer_callbacks test_callbacks.c runs.c toy.c)
target_link_libraries(test_trainer_callbacks PRIVATE MPI::MPI_C)
oarlock_test(trainer.callbacks COMMAND test_trainer_callbacks RANKS 2 QUICK)
oarlock_test(trainer.callbacks COMMAND test_trainer_callbacks RANKS 2 DEVICES sim-late)

oarlock_test_program(test_trainer_options INTERNAL test_options.c)
oarlock_test(trainer.options COMMAND test_trainer_options RANKS 2 QUICK)

set(programs OARLOCK=$<TARGET_FILE:oarlock_command> FINETUNE=$<TARGET_FILE:finetune> MPIEXEC=${MPIEXEC_EXECUTABLE}
             CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1)
set(run_case ${PROJECT_SOURCE_DIR}/tests/tools/run.sh ../train/programs)
oarlock_test(trainer.table COMMAND ${run_case} table ENVIRONMENT ${programs} QUICK)
oarlock_test_program(test_trainer_fatal test_fatal.c)
oarlock_test(trainer.fatal COMMAND ${run_case} fatal ENVIRONMENT ${programs} FATAL=$<TARGET_FILE:test_trainer_fatal>
             QUICK TIMEOUT 60)
oarlock_test_program(in_locale in_locale.c)
oarlock_test(trainer.decimal_comma COMMAND ${run_case} decimal_comma ENVIRONMENT ${programs}
             IN_LOCALE=$<TARGET_FILE:in_locale> QUICK TIMEOUT 60)
oarlock_test(trainer.finetune COMMAND ${run_case} finetune ENVIRONMENT ${programs})
oarlock_test(trainer.mnist COMMAND ${run_case} mnist ENVIRONMENT ${programs} MNIST=$<TARGET_FILE:mnist> NEEDS mnist)
