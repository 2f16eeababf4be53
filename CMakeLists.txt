cmake_minimum_required(VERSION 3.22)
project(Oarlock VERSION 0.1.0 LANGUAGES C)

option(OARLOCK_CUDA "Build the cuda plug-in if there is a CUDA toolkit with NCCL" ON)
option(OARLOCK_ONEDNN "Use oneDNN for cpu matmuls if it is there" ON)
option(OARLOCK_TESTS "Build the tests if there is cmocka" ${PROJECT_IS_TOP_LEVEL})
option(OARLOCK_FUZZ "Link the fuzz targets with libFuzzer, which needs clang" OFF)
option(OARLOCK_WERROR "Treat compiler warnings as errors" OFF)
set(OARLOCK_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Compiler)
include(Dependencies)
include(Cuda)

# Each folder adds its sources to these objects. Tests of internals link them, and all else the library.
add_library(oarlock_objects OBJECT)
target_include_directories(oarlock_objects PUBLIC include ${PROJECT_SOURCE_DIR})
target_link_libraries(oarlock_objects PUBLIC MPI::MPI_C PkgConfig::hwloc PkgConfig::jansson PkgConfig::xxhash
                                             PkgConfig::pcre2 PkgConfig::utf8proc
                                             OpenMP::OpenMP_C Threads::Threads ${CMAKE_DL_LIBS} m)

add_library(oarlock SHARED)
add_library(Oarlock::oarlock ALIAS oarlock)
target_include_directories(oarlock PUBLIC include)
target_link_libraries(oarlock PRIVATE oarlock_objects)
set_target_properties(oarlock PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

foreach(folder runtime comm ops ops/cpu ops/cuda io scheduler models tools examples)
  add_subdirectory(${folder})
endforeach()

if(OARLOCK_TESTS AND cmocka_FOUND)
  enable_testing()
  add_subdirectory(tests)
endif()
