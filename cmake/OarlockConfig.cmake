# Read by find_package(Oarlock). Defines the target Oarlock::oarlock.
include("${CMAKE_CURRENT_LIST_DIR}/OarlockTargets.cmake")
