# How test programs are built, and run on each device and rank count.

# Open MPI's settings for many ranks on few cores, perhaps as root. Other MPIs ignore them.
# LeakSanitizer crashes now and then if it tracks the thread-local storage of modules that were loaded late.
set(OARLOCK_TEST_ENVIRONMENT
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
    PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_hwloc_base_binding_policy=none
    OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_ess_singleton_isolated=1 OMPI_MCA_odls_base_sigkill_timeout=0
    LSAN_OPTIONS=suppressions=${PROJECT_SOURCE_DIR}/tests/support/lsan.supp:print_suppressions=0:intercept_tls_get_addr=0
    OARLOCK_SHARED=${PROJECT_SOURCE_DIR}/../shared)

# oarlock_test_program(<name> [INTERNAL] <source>...)
# An INTERNAL program links the library's objects, and so can call what the library does not export.
function(oarlock_test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg INTERNAL "" "")
  add_executable(${name} ${arg_UNPARSED_ARGUMENTS})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  target_link_libraries(${name} PRIVATE test_support $<IF:$<BOOL:${arg_INTERNAL}>,oarlock_objects,oarlock>)
  # For support/skips.c.
  foreach(call _cmocka_run_group_tests _skip cmocka_set_test_filter cmocka_set_skip_filter)
    target_link_options(${name} PRIVATE LINKER:--wrap=${call})
  endforeach()
endfunction()

# Where each test on the PTX interpreter lists the kernels that it launched.
set(OARLOCK_LAUNCH_LOGS ${PROJECT_BINARY_DIR}/tests/launches)

# oarlock_skip(<name> <reason>) stands in for tests that this build cannot run, so that CTest reports them.
function(oarlock_skip name reason)
  add_test(NAME ${name} COMMAND sh -c "echo \"skipped: $0\"; exit 77" "${reason}")
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

# Sets `plugin` to the target that a device needs, `environment` to what chooses it, and `labels`.
function(describe_test_device device)
  set(labels ${device})
  set(environment "")
  if(device STREQUAL cpu)
    set(plugin oarlock)
  elseif(device STREQUAL gpu)
    set(plugin oarlock_cuda)
  elseif(device MATCHES "^sim-(eager|late|newest|random)$")
    set(plugin oarlock_cuda_sim)
    set(environment OARLOCK_SIM_ORDER=${CMAKE_MATCH_1})
    list(APPEND labels sim)
  elseif(device MATCHES "^sim-(ampere|ada|blackwell)$")
    set(plugin oarlock_cuda_sim)
    set(environment OARLOCK_SIM_ORDER=late OARLOCK_SIM_GPU=${CMAKE_MATCH_1})
    list(APPEND labels sim)
  elseif(device STREQUAL ptx)
    set(plugin oarlock_cuda_ptx)
  elseif(device MATCHES "^ptx-(ampere|ada|blackwell)$")
    set(plugin oarlock_cuda_ptx)
    set(environment OARLOCK_SIM_GPU=${CMAKE_MATCH_1})
    list(APPEND labels ptx)
  else()
    message(FATAL_ERROR "There is no test device ${device}")
  endif()
  if(device STREQUAL cpu)
    set(environment OARLOCK_TEST_DEVICE=cpu)
  else()
    list(APPEND environment OARLOCK_TEST_DEVICE=cuda OARLOCK_CUDA_PLUGIN=$<TARGET_FILE:${plugin}>)
  endif()
  foreach(result plugin environment labels)
    set(${result} ${${result}} PARENT_SCOPE)
  endforeach()
endfunction()

# oarlock_test(<name> COMMAND <word>... [DEVICES <device>...] [RANKS <count>...] [ENVIRONMENT <a=b>...]
#              [TIMEOUT <seconds>] [QUICK] [NEEDS <target or variable>...] [UNSANITIZED])
# Adds <name>.<device>.np<count> for each pair; without RANKS there is no launcher. A device is cpu (the default);
# gpu; the simulator, as sim-<order> or sim-<gpu>; or its PTX interpreter, as ptx or ptx-<gpu>. Each is also a label,
# as are "sim", "ptx" and, for QUICK tests, "quick". A test is skipped if this build or machine lacks its device,
# a target that it NEEDS or a true value of such a variable; and an UNSANITIZED one in a build with sanitizers.
function(oarlock_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "QUICK;UNSANITIZED" TIMEOUT "COMMAND;DEVICES;RANKS;ENVIRONMENT;NEEDS")
  if(NOT arg_DEVICES)
    set(arg_DEVICES cpu)
  endif()
  if(NOT arg_RANKS)
    set(arg_RANKS none)
  endif()
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 120)
  endif()
  list(POP_FRONT arg_COMMAND program)
  if(TARGET ${program})
    set(program $<TARGET_FILE:${program}>)
  endif()

  foreach(device IN LISTS arg_DEVICES)
    describe_test_device(${device})
    set(obstacle "")
    foreach(need IN LISTS plugin arg_NEEDS)
      if(NOT TARGET ${need} AND NOT ${need})
        set(obstacle "this build lacks ${need}")
      endif()
    endforeach()
    if(arg_UNSANITIZED AND OARLOCK_SANITIZE)
      set(obstacle "this build has sanitizers")
    endif()
    # In the arena, an overrun from one tensor into the next would go unseen. Tests of the arena ask for it themselves.
    if(OARLOCK_SANITIZE MATCHES address OR device MATCHES "^ptx"
       OR (name MATCHES "^(ops|embedded|sharding|models)(\\.|$)" AND NOT device STREQUAL gpu))
      list(APPEND environment OARLOCK_ALLOCATOR=guarded)
    endif()
    set(guard "")
    if(device STREQUAL gpu)
      set(guard ${PROJECT_SOURCE_DIR}/tests/support/with-gpu.sh)
    elseif(arg_QUICK)
      list(APPEND labels quick)
    endif()

    foreach(ranks IN LISTS arg_RANKS)
      set(test ${name}.${device})
      set(launcher "")
      set(all ${OARLOCK_TEST_ENVIRONMENT} ${environment})
      set(processors 1)
      if(NOT ranks STREQUAL none)
        string(APPEND test .np${ranks})
        set(launcher ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks})
        # A rank that failed an assertion and went on would leave the others waiting.
        list(APPEND all CMOCKA_TEST_ABORT=1)
        # Ranks that wait yield their cores, and a busy test beside them would make each wait a whole time slice.
        set(processors ${ranks})
      endif()
      if(obstacle)
        oarlock_skip(${test} "${obstacle}")
        set_tests_properties(${test} PROPERTIES LABELS "${labels}")
        continue()
      endif()

      add_test(NAME ${test} COMMAND ${guard} ${launcher} ${program} ${arg_COMMAND})
      if(plugin STREQUAL oarlock_cuda_ptx)
        list(APPEND all OARLOCK_SIM_KERNELS=${OARLOCK_LAUNCH_LOGS}/${test}.jsonl)
        set_tests_properties(${test} PROPERTIES FIXTURES_REQUIRED no_launch_logs FIXTURES_SETUP launch_logs)
      endif()
      list(APPEND all ${arg_ENVIRONMENT})
      set_tests_properties(${test} PROPERTIES ENVIRONMENT "${all}" LABELS "${labels}" TIMEOUT ${arg_TIMEOUT}
                                              SKIP_RETURN_CODE 77 PROCESSORS ${processors})
    endforeach()
  endforeach()
endfunction()
