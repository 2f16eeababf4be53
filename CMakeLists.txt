cmake_minimum_required(VERSION 3.22)
file(STRINGS include/oarlock/base.h version_lines REGEX "^#define OLK_VERSION_")
string(REGEX MATCHALL "[0-9]+" version_numbers "${version_lines}")
list(JOIN version_numbers . version)
project(Oarlock VERSION ${version} DESCRIPTION "A distributed training runtime for CPUs and NVIDIA GPUs" LANGUAGES C)

option(OARLOCK_CUDA "Build the cuda plug-in if there is a CUDA toolkit with NCCL" ON)
option(OARLOCK_CUDNN "Let the cuda plug-in use cuDNN for attention, if its headers are there" ON)
option(OARLOCK_ONEDNN "Use oneDNN for cpu matmuls and convolutions if it is there" ON)
option(OARLOCK_TESTS "Build the tests if there is cmocka" ${PROJECT_IS_TOP_LEVEL})
option(OARLOCK_INSTALL "Install the library, its headers and the command" ${PROJECT_IS_TOP_LEVEL})
option(OARLOCK_FUZZ "Link the fuzz targets with libFuzzer, which needs clang" OFF)
option(OARLOCK_WERROR "Treat compiler warnings as errors" OFF)
set(OARLOCK_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

list(PREPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Compiler)
include(Dependencies)
include(Cuda)
include(IoWrappers)

# Each folder adds its sources to these objects. Tests of internals link them, and all else the library.
add_library(oarlock_objects OBJECT)
target_include_directories(oarlock_objects PUBLIC include ${PROJECT_SOURCE_DIR})
target_link_libraries(oarlock_objects PUBLIC MPI::MPI_C PkgConfig::hwloc PkgConfig::jansson PkgConfig::xxhash
                                             PkgConfig::pcre2 PkgConfig::utf8proc PkgConfig::zip
                                             OpenMP::OpenMP_C Threads::Threads ${CMAKE_DL_LIBS} m rt)
oarlock_wrap_io(oarlock_objects)

add_library(oarlock SHARED)
add_library(Oarlock::oarlock ALIAS oarlock)
target_include_directories(oarlock PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(oarlock PRIVATE oarlock_objects)
# Its exit handler and its threads outlive a dlclose.
target_link_options(oarlock PRIVATE LINKER:-z,nodelete)
set_target_properties(oarlock PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

foreach(folder runtime comm ops ops/cpu ops/cuda io job scheduler models util train)
  add_subdirectory(${folder})
endforeach()

if(PROJECT_IS_TOP_LEVEL OR OARLOCK_TESTS)
  add_subdirectory(tools)
  add_subdirectory(examples)
else()
  # A parent project builds what it links or installs, and that brings the plug-in with it.
  add_subdirectory(tools EXCLUDE_FROM_ALL)
  set_target_properties(oarlock_command PROPERTIES EXCLUDE_FROM_ALL $<NOT:$<BOOL:${OARLOCK_INSTALL}>>)
  if(TARGET oarlock_cuda)
    add_dependencies(oarlock oarlock_cuda)
  endif()
endif()

if(OARLOCK_INSTALL)
  include(Install)
  if(PROJECT_IS_TOP_LEVEL)
    include(Packages)
  endif()
endif()

if(OARLOCK_TESTS AND cmocka_FOUND)
  enable_testing()
  add_subdirectory(tests)
endif()
