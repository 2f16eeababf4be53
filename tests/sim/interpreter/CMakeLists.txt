# The second launcher, which runs the PTX in nvcc's own objects. See docs/contributing/simulator.md.
pkg_check_modules(decompressors QUIET IMPORTED_TARGET libzstd liblz4)
if(NOT decompressors_FOUND)
  message(STATUS "Left out: the PTX interpreter, since libzstd and liblz4 were not both found")
  return()
endif()

add_library(ptx_interpreter OBJECT
            accesses.cpp addresses.cpp arithmetic.cpp bits.cpp collectives.cpp comparisons.cpp conversions.cpp
            decoder.cpp fatbin.cpp grid.cpp lanewise.cpp names.cpp races.cpp runtime.cpp syntax.cpp warp.cpp)
target_link_libraries(ptx_interpreter PUBLIC cuda_simulator PkgConfig::decompressors)
# An instruction is a loop over 32 lanes, for the widest vectors that this processor has.
target_compile_options(ptx_interpreter PRIVATE -march=native -ffp-contract=off -fno-math-errno -fno-trapping-math)
if(NOT OARLOCK_SANITIZE)
  set_source_files_properties(accesses.cpp addresses.cpp arithmetic.cpp bits.cpp collectives.cpp comparisons.cpp
                              conversions.cpp lanewise.cpp races.cpp warp.cpp PROPERTIES COMPILE_OPTIONS -O3)
endif()

# A sanitized build leaves out nvcc's plug-in.
if(NOT OARLOCK_SANITIZE)
  set(host_sources ${OARLOCK_CUDA_SOURCES})
  list(FILTER host_sources EXCLUDE REGEX "\\.cu$")
  simulated_module(oarlock_cuda_ptx ${host_sources})
  target_link_libraries(oarlock_cuda_ptx PRIVATE ptx_interpreter)
  target_sources(oarlock_cuda_ptx PRIVATE "$<FILTER:$<TARGET_OBJECTS:oarlock_cuda>,INCLUDE,\\.cu\\.o$>")
  add_dependencies(oarlock_cuda_ptx oarlock_cuda)
endif()
