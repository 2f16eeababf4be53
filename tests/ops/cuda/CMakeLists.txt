# The plug-in's tables, called directly: what the op table cannot reach through the public API.
oarlock_test_program(test_cuda INTERNAL test_cuda.c twins.c)
oarlock_test(cuda.tables COMMAND test_cuda DEVICES sim-late ptx gpu TIMEOUT 300)

oarlock_test_program(test_matmul_tuning INTERNAL test_matmul_tuning.c twins.c)
oarlock_test(cuda.matmul_tuning COMMAND test_matmul_tuning DEVICES sim-late)
oarlock_test(cuda.matmul_tuning COMMAND test_matmul_tuning ranks DEVICES sim-late RANKS 2)

oarlock_test_program(test_cuda_attention INTERNAL test_attention.c attention_check.c twins.c)
oarlock_test(cuda.attention COMMAND test_cuda_attention DEVICES sim-late sim-ampere ptx ptx-ampere ptx-ada ptx-blackwell)
# cuDNN takes a second or so to compile each of some 70 execution plans.
oarlock_test(cuda.attention COMMAND test_cuda_attention large DEVICES gpu TIMEOUT 500)

oarlock_test_program(test_attention_self_tests INTERNAL test_attention_self_tests.c attention_check.c twins.c)
oarlock_test(cuda.attention_self_tests COMMAND test_attention_self_tests DEVICES sim-late)

oarlock_test_program(test_attention_ids INTERNAL test_attention_ids.c twins.c)
oarlock_test(cuda.attention_ids COMMAND test_attention_ids DEVICES sim-late)

oarlock_test_program(test_attention_work INTERNAL test_attention_work.c attention_check.c twins.c)
oarlock_test(cuda.attention_work COMMAND test_attention_work DEVICES ptx ptx-ampere ptx-ada)

# The real cuDNN judges the plug-in's graphs. It needs a driver to load, and the toolkit's stub will do.
find_library(OARLOCK_CUDA_STUB cuda PATHS ${CUDAToolkit_LIBRARY_DIR}/stubs NO_DEFAULT_PATH)
if(OARLOCK_CUDNN_FOUND AND OARLOCK_CUDA_STUB)
  set(cudnn ${PROJECT_SOURCE_DIR}/ops/cuda/cudnn)
  oarlock_test_program(test_cudnn_graphs test_cudnn_graphs.c ${cudnn}/attention_graphs.c
                       ${cudnn}/attention_shapes.c ${cudnn}/graph.c)
  target_include_directories(test_cudnn_graphs SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${OARLOCK_CUDNN_INCLUDE_DIR})
  target_link_libraries(test_cudnn_graphs PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(test_cudnn_graphs PROPERTIES BUILD_RPATH "${OARLOCK_CUDNN_FOLDER}")
  # cuDNN unloads its parts at exit without freeing their memory. The simulator counts our descriptors.
  oarlock_test(cudnn.graphs COMMAND test_cudnn_graphs ${OARLOCK_CUDA_STUB} ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
else()
  oarlock_skip(cudnn.graphs.cpu "there is no cuDNN, or no stub of the driver")
endif()

# Because the plug-in was built, none of its kernels spills, provided that its options refuse one that does.
if(OARLOCK_WERROR AND TARGET oarlock_cuda AND NOT OARLOCK_SANITIZE)
  get_target_property(nvcc_options oarlock_cuda NVCC_OPTIONS)
  add_test(NAME nvcc.refuses_spills COMMAND ${CMAKE_CUDA_COMPILER} ${nvcc_options} -arch=sm_90 -cubin
                                            ${CMAKE_CURRENT_SOURCE_DIR}/spilling.cu)
  set_tests_properties(nvcc.refuses_spills PROPERTIES PASS_REGULAR_EXPRESSION "error *: Registers are spilled")
else()
  oarlock_skip(nvcc.refuses_spills "it needs nvcc, OARLOCK_WERROR and no sanitizer")
endif()
