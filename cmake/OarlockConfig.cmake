# Read by find_package(Oarlock). Defines the target Oarlock::oarlock.
# Where /lib is a link to /usr/lib this file may be found through it, and the headers are not in /include.
get_filename_component(_oarlock_folder "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
include("${_oarlock_folder}/OarlockTargets.cmake")
unset(_oarlock_folder)
