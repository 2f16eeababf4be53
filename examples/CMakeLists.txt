foreach(example recover sharded spirals)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE Oarlock::oarlock m)
endforeach()
