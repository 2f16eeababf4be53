add_library(tokenizer_cases STATIC cases.c)
target_compile_definitions(tokenizer_cases PRIVATE TOKENIZER_CASES="${CMAKE_CURRENT_SOURCE_DIR}/cases.json")
target_link_libraries(tokenizer_cases PUBLIC test_support PkgConfig::jansson)

foreach(name encoding loading real)
  oarlock_test_program(test_tokenizer_${name} test_${name}.c checks.c)
  target_link_libraries(test_tokenizer_${name} PRIVATE test_scratch tokenizer_cases Threads::Threads)
  oarlock_test(tokenizer.${name} COMMAND test_tokenizer_${name} QUICK)
endforeach()
