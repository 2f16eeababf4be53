# Helpers that are compiled into both the library, which does not export them, and the command. A file belongs here only
# if both use it.
set(util_sources clock.c failure.c files.c gpu.c json.c option_values.c path_list.c preflight.c run_files.c
                 terminal.c values.c)
list(TRANSFORM util_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
target_sources(oarlock_objects PRIVATE ${util_sources})

# The command also compiles these few helpers of the runtime, which need only the public API.
set(runtime_helpers core/decimal.c core/system_error.c fs/path.c)
list(TRANSFORM runtime_helpers PREPEND ${PROJECT_SOURCE_DIR}/runtime/)
set(OARLOCK_UTIL_SOURCES ${util_sources} ${runtime_helpers} PARENT_SCOPE)
