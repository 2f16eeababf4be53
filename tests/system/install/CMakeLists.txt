if(OARLOCK_INSTALL AND PROJECT_IS_TOP_LEVEL AND NOT OARLOCK_FUZZ)
  set(installation TRUE)
endif()

set(plugin "")
if(TARGET oarlock_cuda)
  set(plugin $<TARGET_FILE_NAME:oarlock_cuda>)
endif()

# Programs outside the tree would have to be built with the same sanitizers.
foreach(case moved_prefix tutorial fetch_content packages)
  oarlock_test(install.${case} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh ${case} TIMEOUT 600
               NEEDS installation UNSANITIZED
               ENVIRONMENT BUILD=${PROJECT_BINARY_DIR} VERSION=${PROJECT_VERSION} LIB=${CMAKE_INSTALL_LIBDIR}
                           PLUGIN=${plugin} CC=${CMAKE_C_COMPILER} CMAKE=${CMAKE_COMMAND} CPACK=${CMAKE_CPACK_COMMAND}
                           MPICC=${MPI_C_COMPILER} MPIEXEC=${MPIEXEC_EXECUTABLE})
endforeach()
set_tests_properties(install.tutorial.cpu install.fetch_content.cpu PROPERTIES PROCESSORS 2)
# Packing first brings the build up to date, which must not replace a program that another test is running.
set_tests_properties(install.packages.cpu PROPERTIES RUN_SERIAL ON)
