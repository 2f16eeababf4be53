add_library(test_scratch STATIC scratch.c)
target_link_libraries(test_scratch PUBLIC test_support)

foreach(name dataset safetensors)
  oarlock_test_program(test_${name} INTERNAL test_${name}.c)
  target_link_libraries(test_${name} PRIVATE test_scratch)
  oarlock_test(io.${name} COMMAND test_${name} QUICK)
endforeach()
target_link_options(test_safetensors PRIVATE LINKER:--wrap=fsync,--wrap=close)
