list(JOIN MPI_C_INCLUDE_DIRS : mpi_headers)
oarlock_test(api.headers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/headers.sh UNSANITIZED
             ENVIRONMENT CC=${CMAKE_C_COMPILER} MPI_HEADERS=${mpi_headers})

if(Python3_FOUND)
  set(reader ${PROJECT_SOURCE_DIR}/tools/dev/api)
  add_custom_command(
    OUTPUT functions.c
    COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${reader} ${Python3_EXECUTABLE} -B
            ${CMAKE_CURRENT_SOURCE_DIR}/make_sweep.py ${PROJECT_SOURCE_DIR}/include $<TARGET_FILE:oarlock> functions.c
    DEPENDS oarlock make_sweep.py values.py ${reader}/headers.py VERBATIM)
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/functions.c
                              PROPERTIES COMPILE_OPTIONS "-O0;-Wno-format-security")
  oarlock_test_program(test_sweep sweep.c fixtures.c lent.c objects.c ${CMAKE_CURRENT_BINARY_DIR}/functions.c)
  target_link_libraries(test_sweep PRIVATE test_scratch MPI::MPI_C)
endif()
# It makes and syncs thousands of small files.
oarlock_test(api.sweep COMMAND test_sweep DEVICES cpu sim-late gpu TIMEOUT 300 ENVIRONMENT TMPDIR=/dev/shm
             NEEDS Python3_FOUND)

oarlock_test(api.abi_check COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/abi.sh ${Python3_EXECUTABLE} NEEDS Python3_FOUND UNSANITIZED)
