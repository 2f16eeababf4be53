include(Testing)
find_package(Python3 3.9 COMPONENTS Interpreter)

add_library(test_support STATIC support/cases.c support/learner.c support/skips.c support/support.c)
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(test_support PUBLIC PkgConfig::cmocka m)

oarlock_test_program(test_skips support/test_skips.c)
oarlock_test(support.skips COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/support/skips.sh $<TARGET_FILE:test_skips> QUICK)

if(OARLOCK_SANITIZE MATCHES address)
  target_sources(oarlock_objects PRIVATE support/foreign_leaks.c)
endif()

# The simulator comes first: the others ask whether it is there.
foreach(folder sim runtime comm ops/kernels ops/cuda ops ops/sharding io io/tokenizer scheduler job/errors
               scheduler/checkpoint scheduler/optim ops/interop models scheduler/layouts scheduler/planner train tools
               runtime/trace runtime/topology system/cluster runtime/health job/embedded fuzz api system/install
               system/docs ops/nvcc)
  add_subdirectory(${folder})
  list(APPEND folders ${folder})
endforeach()

# What the tests on a real GPU run, without the simulator: for tools/gpu-check.sh.
get_directory_property(needed DIRECTORY ${PROJECT_SOURCE_DIR}/examples BUILDSYSTEM_TARGETS)
foreach(folder IN LISTS folders)
  get_directory_property(tests DIRECTORY ${folder} TESTS)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  if(tests MATCHES "\\.gpu")
    list(APPEND needed ${targets})
  endif()
endforeach()
list(FILTER needed EXCLUDE REGEX "_(sim|ptx)$")
add_custom_target(gpu_tests)
add_dependencies(gpu_tests oarlock_product ${needed})
