# The cuda plug-in, which the library loads with dlopen. It links neither the library nor MPI.
if(NOT OARLOCK_CUDA_FOUND)
  return()
endif()

add_library(oarlock_cuda MODULE ${OARLOCK_CUDA_SOURCES})
set_target_properties(oarlock_cuda PROPERTIES OUTPUT_NAME oarlock-cuda CUDA_VISIBILITY_PRESET hidden
                                              LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(oarlock_cuda PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_include_directories(oarlock_cuda SYSTEM PRIVATE ${OARLOCK_CUDA_INCLUDE_DIRS})
target_link_libraries(oarlock_cuda PRIVATE CUDA::cudart CUDA::cublasLt ${OARLOCK_NCCL_LIBRARY} ${CMAKE_DL_LIBS})
target_link_options(oarlock_cuda PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# CMake takes nvcc's own folder for a system one, but the loader may not know it.
set_property(TARGET oarlock_cuda PROPERTY BUILD_RPATH ${OARLOCK_CUDNN_FOLDER} ${CUDAToolkit_LIBRARY_DIR})
# Sanitizers reach the kernels through the simulator. Clang leaves their symbols for the program to define.
if(OARLOCK_SANITIZE)
  set_target_properties(oarlock_cuda PROPERTIES EXCLUDE_FROM_ALL ON)
else()
  target_link_options(oarlock_cuda PRIVATE LINKER:--no-undefined)
endif()

# ptxas warns of any kernel that spills registers, and OARLOCK_WERROR makes that an error.
set(nvcc_options -Xcompiler=-Wall,-Wextra -Xptxas=--warn-on-spills)
if(OARLOCK_WERROR)
  list(APPEND nvcc_options --Werror=all-warnings)
endif()
set_property(TARGET oarlock_cuda PROPERTY NVCC_OPTIONS ${nvcc_options})
target_compile_options(oarlock_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")
set_source_files_properties(update.cu PROPERTIES COMPILE_OPTIONS --fmad=false)
# Divide to within 2 units in the last place. With exact division, a sigmoid costs more than its memory traffic.
set_source_files_properties(activation.cu PROPERTIES COMPILE_OPTIONS --prec-div=false)
