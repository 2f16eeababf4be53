# Tests of embedded jobs and custom ops, and of their examples. See docs/guides/embedded-mode.md.
oarlock_test_program(test_embedded INTERNAL embedded_main.c classifier.c gpu_tools.c host_program.c
                     independent_ranks.c process_state.c side_by_side.c starting.c)
oarlock_test(embedded.jobs COMMAND test_embedded RANKS 4 QUICK)
oarlock_test(embedded.single_thread COMMAND test_embedded --single-thread)

oarlock_test_program(test_custom custom_main.c bad_ops.c custom_ops.c failing_ops.c gpu_tools.c placed_ops.c trained_ops.c)
target_link_libraries(test_custom PRIVATE ${CMAKE_DL_LIBS})
oarlock_test(embedded.custom COMMAND test_custom RANKS 3 QUICK)

oarlock_test(embedded.surrogate COMMAND surrogate RANKS 3 ENVIRONMENT CUDA_VISIBLE_DEVICES=)

# Debian has both MPIs' compilers side by side. A sanitized library needs a program with the same sanitizers.
find_program(OARLOCK_MPICH_COMPILER mpicc.mpich)
find_program(OARLOCK_OPEN_MPI_COMPILER mpicc.openmpi)
if(OARLOCK_MPICH_COMPILER AND OARLOCK_OPEN_MPI_COMPILER AND NOT OARLOCK_SANITIZE)
  set(compiler ${OARLOCK_MPICH_COMPILER})
  if(MPI_C_LIBRARIES MATCHES mpich)
    set(compiler ${OARLOCK_OPEN_MPI_COMPILER})
  endif()
  add_custom_command(OUTPUT other_mpi DEPENDS other_mpi.c oarlock
                     COMMAND ${compiler} -I${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR}/other_mpi.c -o other_mpi
                             $<TARGET_FILE:oarlock> -Wl,-rpath,$<TARGET_FILE_DIR:oarlock>)
  add_custom_target(test_other_mpi ALL DEPENDS other_mpi)
endif()
oarlock_test(embedded.other_mpi COMMAND ${CMAKE_CURRENT_BINARY_DIR}/other_mpi NEEDS test_other_mpi)

if(TARGET oarlock_cuda)
  add_library(embedded_gpu MODULE gpu.cu)
  target_include_directories(embedded_gpu PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  set_target_properties(embedded_gpu PROPERTIES BUILD_RPATH ${CUDAToolkit_LIBRARY_DIR})
endif()
set(tools OARLOCK_TEST_GPU_TOOLS=$<TARGET_FILE:embedded_gpu>)
oarlock_test(embedded.custom COMMAND test_custom DEVICES gpu RANKS 3 TIMEOUT 300 ENVIRONMENT ${tools})
oarlock_test(embedded.snake COMMAND snake DEVICES gpu RANKS 1)
oarlock_test(embedded.surrogate COMMAND surrogate DEVICES gpu RANKS 1)
add_subdirectory(simulated)
