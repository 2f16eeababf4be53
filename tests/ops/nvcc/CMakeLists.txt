# What nvcc made of the plug-in: its PTX is run, and its machine code is read. See docs/contributing/simulator.md.
function(training_test case)
  oarlock_test(nvcc.${case} COMMAND ${PROJECT_SOURCE_DIR}/tests/tools/run.sh ../ops/nvcc/training ${case} DEVICES ${ARGN}
               ENVIRONMENT OARLOCK=$<TARGET_FILE:oarlock_command> MPIEXEC=${MPIEXEC_EXECUTABLE})
endfunction()

training_test(training ptx ptx-ampere ptx-blackwell)
training_test(trap ptx)

# A whole toolkit has these two, and tools/test.sh installs them where it does not.
set(tool_folders ${CUDAToolkit_BIN_DIR} ${PROJECT_BINARY_DIR}/cuda-tools/nvidia/cu13/bin)
find_program(CUOBJDUMP cuobjdump HINTS ${tool_folders})
find_program(NVDISASM nvdisasm HINTS ${tool_folders})
get_filename_component(nvdisasm_folder "${NVDISASM}" DIRECTORY)

function(script_test name)
  oarlock_test(nvcc.${name} COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/${name}.py ${ARGN}
               NEEDS Python3_FOUND UNSANITIZED)
endfunction()

script_test(architectures ${CUOBJDUMP} $<TARGET_FILE:oarlock_cuda> ${CMAKE_CUDA_COMPILER}
            NEEDS CUOBJDUMP OARLOCK_CUDA_DEFAULT_ARCHITECTURES)
script_test(coverage ${OARLOCK_LAUNCH_LOGS} NEEDS oarlock_cuda_ptx)
script_test(budgets ${CUOBJDUMP} $<TARGET_FILE:oarlock_cuda> ${OARLOCK_LAUNCH_LOGS} ${CUDAToolkit_VERSION}
            ENVIRONMENT NVDISASM_PATH=${nvdisasm_folder} TIMEOUT 300 NEEDS CUOBJDUMP NVDISASM oarlock_cuda_ptx)

# Because the last two read what every test on a ptx device has launched, CTest runs those first.
add_test(NAME nvcc.clear_launch_logs COMMAND sh -c "rm -rf \"$0\" && mkdir \"$0\"" ${OARLOCK_LAUNCH_LOGS})
set_tests_properties(nvcc.clear_launch_logs PROPERTIES FIXTURES_SETUP no_launch_logs TIMEOUT 10)
set_tests_properties(nvcc.coverage.cpu nvcc.budgets.cpu PROPERTIES FIXTURES_REQUIRED launch_logs LABELS ptx)
