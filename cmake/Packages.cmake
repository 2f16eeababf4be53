# What `cpack` makes: a tarball of everything and, on Debian, the packages oarlock and oarlock-cuda.
set(CPACK_PACKAGE_NAME oarlock)
set(CPACK_PACKAGE_CONTACT "Oarlock's maintainers")
set(CPACK_PACKAGE_FILE_NAME oarlock-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_GENERATOR TGZ)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE
                                                WORLD_READ WORLD_EXECUTE)

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_ALL oarlock)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_DEBIAN_OARLOCK_PACKAGE_NAME oarlock)
set(CPACK_DEBIAN_OARLOCK_DESCRIPTION "The library liboarlock, its headers, and the command oarlock.")
set(CPACK_DEBIAN_OARLOCK_PACKAGE_SHLIBDEPS ON)
# CPack can write these only for all packages at once, and would complain of the plug-in.
set(control ${PROJECT_BINARY_DIR}/package)
file(WRITE ${control}/shlibs "liboarlock ${PROJECT_VERSION_MAJOR} oarlock (>= ${PROJECT_VERSION})\n")
file(WRITE ${control}/triggers "activate-noawait ldconfig\n")
set(CPACK_DEBIAN_OARLOCK_PACKAGE_CONTROL_EXTRA ${control}/shlibs ${control}/triggers)

# CUDA and NCCL come as often from modules, containers or pip as from apt, so the plug-in names no package of theirs.
if(TARGET oarlock_cuda)
  list(APPEND CPACK_COMPONENTS_ALL cuda)
  set(CPACK_DEBIAN_CUDA_PACKAGE_NAME oarlock-cuda)
  set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "oarlock (= ${PROJECT_VERSION})")
  set(CPACK_DEBIAN_CUDA_DESCRIPTION
      "The plug-in for NVIDIA GPUs. To use one, it needs CUDA ${CUDAToolkit_VERSION_MAJOR}, cuBLAS and NCCL.")
  set(CPACK_DEBIAN_OARLOCK_PACKAGE_SUGGESTS oarlock-cuda)
endif()

find_program(OARLOCK_DPKG_SHLIBDEPS dpkg-shlibdeps)
if(OARLOCK_DPKG_SHLIBDEPS)
  list(APPEND CPACK_GENERATOR DEB)
  # The libraries' own dependencies leave out the launcher, whose daemon Open MPI needs even for one rank.
  get_filename_component(launcher "${MPIEXEC_EXECUTABLE}" REALPATH)
  execute_process(COMMAND dpkg-query --search "${launcher}" OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^[^:]+" CPACK_DEBIAN_OARLOCK_PACKAGE_DEPENDS "${owner}")
endif()

include(CPack)
