# oarlock_cpu_kernels(<isa> <lanes> [<option>...])
# Compiles the kernels into the objects oarlock_cpu_<isa>, whose table is olk_<isa>_kernels.
function(oarlock_cpu_kernels isa lanes)
  set(exact random.c update.c)
  set(fused activation.c add.c attention.c attention_backward.c attention_blocks.c copy.c cross_entropy.c dropout.c
            embedding.c matmul.c norm.c rope.c table.c tile.c)
  list(TRANSFORM exact PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/)
  list(TRANSFORM fused PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/)
  set_source_files_properties(${exact} PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
  set_source_files_properties(${fused} PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)

  add_library(oarlock_cpu_${isa} OBJECT ${exact} ${fused})
  target_include_directories(oarlock_cpu_${isa} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(oarlock_cpu_${isa} PRIVATE OLK_ISA=${isa} OLK_LANES=${lanes})
  target_compile_options(oarlock_cpu_${isa} PRIVATE -fopenmp-simd -fno-math-errno -fno-trapping-math ${ARGN})
endfunction()

target_sources(oarlock_objects PRIVATE dispatch.c threads.c onednn_absent.c)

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
