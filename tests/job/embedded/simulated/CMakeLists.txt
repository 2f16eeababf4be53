# Builds the same .cu files for the simulator. They need a folder of their own, because CMake sets a source's language
# for a whole folder.

# A program's kernels must share the plug-in's simulator, so each file is linked into another copy of the plug-in.
function(simulated_plugin name source)
  set_source_files_properties(${source} PROPERTIES LANGUAGE CXX)
  add_library(${name} SHARED ${source} $<TARGET_OBJECTS:oarlock_cuda_sim>)
  target_compile_options(${name} PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1> -include tests/sim/program.h)
  target_link_libraries(${name} PRIVATE cuda_simulator ${ARGN})
  target_link_options(${name} PRIVATE LINKER:-z,nodelete)
endfunction()

if(TARGET oarlock_cuda_sim)
  enable_language(CXX)
  set(CMAKE_CXX_EXTENSIONS OFF)
  simulated_plugin(embedded_sim ../gpu.cu)
  # The example's main is in its library too, so the program has no code of its own.
  simulated_plugin(snake_sim ${PROJECT_SOURCE_DIR}/examples/snake.cu oarlock)
  file(CONFIGURE OUTPUT nothing.c CONTENT "")
  oarlock_test_program(simulated_snake ${CMAKE_CURRENT_BINARY_DIR}/nothing.c)
  target_link_libraries(simulated_snake PRIVATE snake_sim)
endif()

set(plugin OARLOCK_CUDA_PLUGIN=$<TARGET_FILE:embedded_sim> OARLOCK_TEST_GPU_TOOLS=$<TARGET_FILE:embedded_sim>)
oarlock_test(embedded.jobs COMMAND test_embedded DEVICES sim-random RANKS 4 ENVIRONMENT ${plugin})
oarlock_test(embedded.custom COMMAND test_custom DEVICES sim-random RANKS 3 ENVIRONMENT ${plugin})
oarlock_test(embedded.snake COMMAND simulated_snake DEVICES sim-late RANKS 2
             ENVIRONMENT OARLOCK_CUDA_PLUGIN=$<TARGET_FILE:snake_sim>)
