# Each fuzz_NAME.c is a target. With OARLOCK_FUZZ it is a libFuzzer program, which run.sh runs; without, it is a
# test that replays its seeds.
add_library(fuzz_harness OBJECT harness.c)
target_link_libraries(fuzz_harness PRIVATE test_support)

file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS fuzz_*.c)
foreach(source IN LISTS sources)
  string(REGEX REPLACE "^fuzz_(.*)\\.c$" "\\1" name ${source})
  oarlock_test_program(fuzz_${name} INTERNAL ${source} $<TARGET_OBJECTS:fuzz_harness>)
  if(OARLOCK_FUZZ)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    oarlock_test(fuzz.${name} COMMAND fuzz_${name} QUICK)
  endif()
endforeach()
if(OARLOCK_FUZZ)
  target_compile_definitions(fuzz_harness PRIVATE OLK_LIBFUZZER)
endif()

target_sources(fuzz_values PRIVATE ${PROJECT_SOURCE_DIR}/tools/values.c)

add_library(fuzz_data OBJECT data.c)
target_link_libraries(fuzz_data PRIVATE test_support)
target_compile_definitions(fuzz_data PRIVATE TOY_FOLDER="${PROJECT_SOURCE_DIR}/tests/io/toy")
foreach(name llmc megatron npy records)
  target_sources(fuzz_${name} PRIVATE $<TARGET_OBJECTS:fuzz_data>)
endforeach()
