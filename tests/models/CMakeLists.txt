add_library(test_fixtures STATIC fixtures.c)
target_link_libraries(test_fixtures PUBLIC test_scratch PkgConfig::jansson)
target_compile_definitions(test_fixtures PUBLIC FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

foreach(name source language_model export parity agreement)
  oarlock_test_program(test_lm_${name} test_${name}.c)
  target_link_libraries(test_lm_${name} PRIVATE test_fixtures)
endforeach()

oarlock_test(models.source COMMAND test_lm_source QUICK)
oarlock_test(models.language_model COMMAND test_lm_language_model DEVICES cpu sim-late gpu QUICK)
oarlock_test(models.export COMMAND test_lm_export RANKS 2 QUICK)
oarlock_test(models.agreement COMMAND test_lm_agreement RANKS 2 QUICK)

# The program starts the launcher itself, and reads what the job leaves.
function(parity_test dtype ranks micro_batch)
  oarlock_test(models.parity.${dtype}.np${ranks} DEVICES ${ARGN}
               COMMAND test_lm_parity ${dtype} ${micro_batch} ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks}
                       ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/oarlock)
endfunction()
parity_test(f32 1 7 cpu)
parity_test(f32 2 4 cpu sim-late sim-newest gpu)
parity_test(f32 3 1 cpu) # of 7 sequences, two ranks get 2 and an empty micro-batch
parity_test(bf16 2 4 cpu sim-late gpu)

foreach(name families folders heads sequence)
  oarlock_test_program(test_lm_${name} test_${name}.c families.c)
  target_link_libraries(test_lm_${name} PRIVATE test_fixtures)
endforeach()
target_sources(test_lm_sequence PRIVATE ${PROJECT_SOURCE_DIR}/models/generate/sampler.c)
oarlock_test(models.folders COMMAND test_lm_folders QUICK)
oarlock_test(models.sequence COMMAND test_lm_sequence QUICK)
oarlock_test(models.families COMMAND test_lm_families RANKS 1 2 QUICK)
oarlock_test(models.families COMMAND test_lm_families each_config* RANKS 3 4)
oarlock_test(models.families COMMAND test_lm_families RANKS 1 DEVICES gpu)
oarlock_test(models.heads COMMAND test_lm_heads RANKS 1 2 QUICK)
oarlock_test(models.heads COMMAND test_lm_heads RANKS 3 4)
oarlock_test(models.heads COMMAND test_lm_heads RANKS 2 DEVICES sim-late gpu)
oarlock_test(models.cache COMMAND test_lm_families a_cache* RANKS 2 DEVICES sim-late gpu)
oarlock_test(models.example COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/example.sh ${MPIEXEC_EXECUTABLE} $<TARGET_FILE:preferences>)
set_tests_properties(models.example.cpu PROPERTIES PROCESSORS 4)
