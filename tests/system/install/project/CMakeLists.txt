# Someone else's project, which takes Oarlock from OARLOCK_URL if that is set, and else from an installed prefix.
cmake_minimum_required(VERSION 3.22)
project(Outside LANGUAGES C)

function(list_settings result)
  get_directory_property(settings COMPILE_OPTIONS)
  foreach(name BUILD_TYPE C_FLAGS C_STANDARD C_VISIBILITY_PRESET EXPORT_COMPILE_COMMANDS INSTALL_RPATH MODULE_PATH
               LIBRARY_OUTPUT_DIRECTORY RUNTIME_OUTPUT_DIRECTORY)
    list(APPEND settings "${name}=${CMAKE_${name}}")
  endforeach()
  set(${result} "${settings}" PARENT_SCOPE)
endfunction()

list_settings(before)
if(OARLOCK_URL)
  include(FetchContent)
  FetchContent_Declare(Oarlock GIT_REPOSITORY ${OARLOCK_URL} GIT_TAG main)
  FetchContent_MakeAvailable(Oarlock)
else()
  find_package(Oarlock ${WANTED_VERSION} REQUIRED)
endif()
list_settings(after)
if(NOT before STREQUAL after)
  message(FATAL_ERROR "Oarlock changed this project's settings from ${before} to ${after}")
endif()

add_executable(first first.c)
target_link_libraries(first PRIVATE Oarlock::oarlock m)
