oarlock_test_program(test_topology INTERNAL main.c machines.c reading.c affinity.c ${PROJECT_SOURCE_DIR}/tests/io/scratch.c)
oarlock_test(topology COMMAND test_topology QUICK)

oarlock_test_program(test_job_affinity jobs.c machines.c mock_hosts.c)
oarlock_test(job_affinity COMMAND test_job_affinity DEVICES cpu sim-late RANKS 2)
oarlock_test(job_affinity COMMAND test_job_affinity RANKS 4 QUICK)

add_library(mock_hosts MODULE mock_hosts.c)
set_target_properties(mock_hosts PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)
foreach(target mock_hosts test_job_affinity)
  target_link_libraries(${target} PRIVATE MPI::MPI_C)
endforeach()
target_link_libraries(test_job_affinity PRIVATE OpenMP::OpenMP_C)

# topo_command_test(<case> [<oarlock_test's argument>...]) runs test_<case> of command.sh.
function(topo_command_test case)
  oarlock_test(topo.${case} COMMAND ${PROJECT_SOURCE_DIR}/tests/tools/run.sh ../runtime/topology/command ${case} ${ARGN}
               ENVIRONMENT OARLOCK=$<TARGET_FILE:oarlock_command> MPIEXEC=${MPIEXEC_EXECUTABLE}
                           TEST_TOPOLOGY=$<TARGET_FILE:test_topology> MOCK_HOSTS_LIBRARY=$<TARGET_FILE:mock_hosts>
                           MOCK_NVML_FOLDER=$<TARGET_FILE_DIR:mock_nvml>
                           ASAN_OPTIONS=exitcode=23:verify_asan_link_order=0)
endfunction()

foreach(case files launched round_robin_hosts)
  topo_command_test(${case})
endforeach()
if(TARGET oarlock_cuda_sim)
  topo_command_test(driver DEVICES sim-late)
else()
  topo_command_test(driver DEVICES cpu sim-late)
endif()
