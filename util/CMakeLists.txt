# Helpers that are compiled into both the library, which does not export them, and the command. A file belongs here only
# if both use it.
set(util_sources clock.c failure.c files.c gpu.c json.c option_values.c path_list.c preflight.c run_files.c
                 terminal.c values.c)
list(TRANSFORM util_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
target_sources(oarlock_objects PRIVATE ${util_sources})
set(OARLOCK_UTIL_SOURCES ${util_sources} ${PROJECT_SOURCE_DIR}/runtime/core/system_error.c
                         ${PROJECT_SOURCE_DIR}/runtime/fs/path.c PARENT_SCOPE)
