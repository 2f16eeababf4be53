# oarlock_cpu_kernels(<isa> <lanes> [<option>...])
# Compiles the kernels into the objects oarlock_cpu_<isa>, whose table is olk_<isa>_kernels.
function(oarlock_cpu_kernels isa lanes)
  set(exact hash.c random.c update.c)
  set(fused activation.c add.c attention.c attention_backward.c attention_blocks.c copy.c cross_entropy.c dropout.c
            embedding.c matmul.c norm.c rope.c table.c tile.c)
  list(APPEND fused gather.c pooling.c unfold.c)
  list(APPEND fused map.c reduce.c softmax.c)
  list(TRANSFORM exact PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/)
  list(TRANSFORM fused PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/)
  set_source_files_properties(${exact} PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
  set_source_files_properties(${fused} PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)

  add_library(oarlock_cpu_${isa} OBJECT ${exact} ${fused})
  target_include_directories(oarlock_cpu_${isa} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(oarlock_cpu_${isa} PRIVATE OLK_ISA=${isa} OLK_LANES=${lanes})
  target_compile_options(oarlock_cpu_${isa} PRIVATE -fopenmp-simd -fno-math-errno -fno-trapping-math ${ARGN})
  if(OARLOCK_SANITIZE)
    # Instrumented loops cannot be vectorised, which clang would report.
    target_compile_options(oarlock_cpu_${isa} PRIVATE $<$<C_COMPILER_ID:Clang>:-Wno-pass-failed>)
  endif()
endfunction()

target_sources(oarlock_objects PRIVATE dispatch.c threads.c)

set(isas baseline)
oarlock_cpu_kernels(baseline 4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
  list(APPEND isas avx2 avx512)
  oarlock_cpu_kernels(avx2 8 -mavx2 -mfma -mtune=haswell)
  oarlock_cpu_kernels(avx512 16 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mtune=skylake-avx512
                      -mprefer-vector-width=512)
  set_source_files_properties(dispatch.c TARGET_DIRECTORY oarlock_objects
                              PROPERTIES COMPILE_DEFINITIONS OLK_HAS_X86_KERNELS)
endif()
foreach(isa IN LISTS isas)
  target_sources(oarlock_objects INTERFACE $<TARGET_OBJECTS:oarlock_cpu_${isa}>)
endforeach()

# Not find_package: Debian's dnnl-config.cmake stops the configuration where OpenCL's headers are missing.
set(OARLOCK_HAS_ONEDNN OFF CACHE INTERNAL "")
if(OARLOCK_ONEDNN AND avx512 IN_LIST isas)
  find_path(ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl.h)
  find_library(ONEDNN_LIBRARY dnnl)
  if(ONEDNN_INCLUDE_DIR AND ONEDNN_LIBRARY)
    # With another runtime it would choose its own number of threads.
    file(STRINGS ${ONEDNN_INCLUDE_DIR}/oneapi/dnnl/dnnl_config.h uses_openmp
         REGEX "^#define DNNL_CPU_RUNTIME DNNL_RUNTIME_OMP")
    if(uses_openmp)
      set(OARLOCK_HAS_ONEDNN ON CACHE INTERNAL "")
    endif()
  endif()
endif()

if(OARLOCK_HAS_ONEDNN)
  target_sources(oarlock_objects PRIVATE onednn.c onednn_convolution.c onednn_matmul.c)
  target_include_directories(oarlock_objects SYSTEM PRIVATE ${ONEDNN_INCLUDE_DIR})
  target_link_libraries(oarlock_objects PUBLIC ${ONEDNN_LIBRARY})
else()
  target_sources(oarlock_objects PRIVATE onednn_absent.c)
  if(avx512 IN_LIST isas)
    message(STATUS "Left out: oneDNN, which is turned off, or was not found in its OpenMP build. Matmuls will not "
                   "use the bf16 instructions of AVX-512 or AMX, which are twice as fast as f32 or more. "
                   "Convolutions will be slower on any processor.")
  endif()
endif()
