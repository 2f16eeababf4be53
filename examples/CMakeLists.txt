foreach(example recover sharded spirals)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE Oarlock::oarlock m)
endforeach()

add_executable(surrogate surrogate.c)
target_link_libraries(surrogate PRIVATE Oarlock::oarlock MPI::MPI_C m)

if(OARLOCK_CUDA_FOUND)
  add_executable(snake snake.cu)
  target_link_libraries(snake PRIVATE Oarlock::oarlock)
  set_target_properties(snake PROPERTIES BUILD_RPATH ${CUDAToolkit_LIBRARY_DIR})
endif()
