add_library(test_scratch STATIC scratch.c)
target_link_libraries(test_scratch PUBLIC test_support)

add_library(test_toy STATIC datasets.c toy.c)
target_link_libraries(test_toy PUBLIC test_scratch PRIVATE PkgConfig::jansson)
target_compile_definitions(test_toy PRIVATE TOY_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/toy")

foreach(name atomic_write chat content dataset keys records safetensors sharing streams)
  oarlock_test_program(test_${name} INTERNAL test_${name}.c)
  target_link_libraries(test_${name} PRIVATE test_toy)
  oarlock_test(io.${name} COMMAND test_${name} QUICK)
endforeach()
