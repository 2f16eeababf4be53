# The cuda plug-in's own sources, built against a simulator of CUDA, cuBLASLt and NCCL.
if(NOT OARLOCK_CUDA_FOUND)
  return()
endif()
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  message(STATUS "Left out: the CUDA simulator, which needs an x86-64 processor")
  return()
endif()
enable_language(CXX)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# Optimising the rest would take longer than it saves in the tests.
add_compile_options($<$<NOT:$<CONFIG:Debug>>:-O1>)
set_source_files_properties(block.cpp cudnn_operations.cpp matmul.cpp ptx.cpp PROPERTIES COMPILE_OPTIONS -O3)

add_library(cuda_simulator OBJECT
            block.cpp communicator.cpp copies.cpp cublaslt.cpp devices.cpp events.cpp failures.cpp fiber.cpp gate.cpp
            grid.cpp launch.cpp limits.cpp mailbox.cpp matmul.cpp memory.cpp nccl.cpp ptx.cpp recorder.cpp reduction.cpp
            settings.cpp streams.cpp transfer.cpp virtual_memory.cpp)
target_include_directories(cuda_simulator PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_include_directories(cuda_simulator SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${OARLOCK_CUDA_INCLUDE_DIRS})
target_link_libraries(cuda_simulator PUBLIC Threads::Threads ${CMAKE_DL_LIBS} m)
# Its NCCL changes algorithms at small sizes, so that warming them all is quick.
target_compile_definitions(cuda_simulator PUBLIC OLK_NCCL_LARGE_BYTES=16384)
# Kernels cast pointers freely and use nvcc's pragmas. Fibers return on other stacks, which a shadow stack forbids.
target_compile_options(cuda_simulator PUBLIC -fno-strict-aliasing -Wno-unknown-pragmas -fcf-protection=none)

# Because a source's language is set for one folder, nvcc still gets these files elsewhere.
set(kernel_sources ${OARLOCK_CUDA_SOURCES})
list(FILTER kernel_sources INCLUDE REGEX "\\.cu$")
set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CXX)

if(OARLOCK_CUDNN_FOUND)
  file(GLOB cudnn_sources CONFIGURE_DEPENDS cudnn*.cpp)
  target_sources(cuda_simulator PRIVATE ${cudnn_sources})
endif()

# simulated_module(<name> <source>...): a plug-in with the simulator in place of NVIDIA's libraries.
function(simulated_module name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE cuda_simulator)
  # Like a driver, the simulator keeps its state and its thread until the process ends.
  target_link_options(${name} PRIVATE LINKER:--no-undefined LINKER:-z,nodelete)
  # The plug-in opens itself in place of cuDNN.
  target_compile_definitions(${name} PRIVATE $<$<COMPILE_LANGUAGE:C>:OLK_CUDNN_LIBRARY="$<TARGET_FILE:${name}>">)
endfunction()

simulated_module(oarlock_cuda_sim ${OARLOCK_CUDA_SOURCES})
add_subdirectory(interpreter)

function(injected_bugs_program name)
  add_executable(${name} injected_bugs/main.cpp ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  target_link_libraries(${name} PRIVATE cuda_simulator PkgConfig::cmocka)
endfunction()

injected_bugs_program(test_injected_bugs_sim injected_bugs/kernels.cpp injected_bugs/matmul.cpp injected_bugs/nccl.cpp injected_bugs/runtime.cpp)
if(TARGET ptx_interpreter)
  injected_bugs_program(test_injected_bugs_ptx injected_bugs/ptx_instructions.cu injected_bugs/ptx_kernels.cu)
  target_link_libraries(test_injected_bugs_ptx PRIVATE ptx_interpreter)
  set_target_properties(test_injected_bugs_ptx PROPERTIES CUDA_ARCHITECTURES 80 CUDA_RUNTIME_LIBRARY None)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    # LZ4, as older toolkits always use.
    set_source_files_properties(injected_bugs/ptx_instructions.cu PROPERTIES COMPILE_OPTIONS --compress-mode=speed)
  endif()
endif()
