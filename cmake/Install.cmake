# What `cmake --install` puts in a prefix. Its parts find each other by relative paths, so the prefix can move.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# An MPI or oneDNN from a cluster's modules is found where it was at build time, unless LD_LIBRARY_PATH has another.
set_target_properties(oarlock oarlock_command PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(TARGET oarlock_command APPEND PROPERTY INSTALL_RPATH $ORIGIN/${bin_to_lib})

install(TARGETS oarlock EXPORT Oarlock COMPONENT oarlock INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS oarlock_command COMPONENT oarlock)
install(DIRECTORY include/ TYPE INCLUDE COMPONENT oarlock FILES_MATCHING PATTERN *.h)

set(documents ${CMAKE_INSTALL_DATAROOTDIR}/doc/oarlock)
install(FILES README.md DESTINATION ${documents} COMPONENT oarlock)
install(DIRECTORY docs examples DESTINATION ${documents} COMPONENT oarlock
        PATTERN Doxyfile EXCLUDE REGEX "/examples/CMakeLists.txt$" EXCLUDE)

if(TARGET oarlock_cuda)
  get_filename_component(nccl_folder ${OARLOCK_NCCL_LIBRARY} DIRECTORY)
  set_property(TARGET oarlock_cuda APPEND PROPERTY INSTALL_RPATH ${nccl_folder} ${OARLOCK_CUDNN_FOLDER}
                                                                 ${CUDAToolkit_LIBRARY_DIR})
  install(TARGETS oarlock_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT cuda)
endif()

# Only oarlock/mpi.h needs another library, and a program that includes it has found MPI already.
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Oarlock)
install(EXPORT Oarlock NAMESPACE Oarlock:: FILE OarlockTargets.cmake DESTINATION ${package_folder} COMPONENT oarlock)
write_basic_package_version_file(package/OarlockConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/OarlockConfig.cmake ${PROJECT_BINARY_DIR}/package/OarlockConfigVersion.cmake
        DESTINATION ${package_folder} COMPONENT oarlock)

set(prefix_from_pkgconfig ${CMAKE_INSTALL_PREFIX})
cmake_path(RELATIVE_PATH prefix_from_pkgconfig BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH lib_from_prefix ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH include_from_prefix ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/oarlock.pc.in package/oarlock.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/package/oarlock.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT oarlock)
