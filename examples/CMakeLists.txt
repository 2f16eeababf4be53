add_executable(spirals spirals.c)
target_link_libraries(spirals PRIVATE Oarlock::oarlock m)
