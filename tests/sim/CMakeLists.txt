# See docs/contributing/simulator.md.
include(Simulator.cmake)

# These try every order themselves.
oarlock_test(sim.planted_bugs COMMAND test_planted_sim NEEDS test_planted_sim QUICK)
oarlock_test(ptx.planted_bugs COMMAND test_planted_ptx NEEDS test_planted_ptx QUICK)
set_property(TEST sim.planted_bugs.cpu APPEND PROPERTY LABELS sim)
set_property(TEST ptx.planted_bugs.cpu APPEND PROPERTY LABELS ptx)

oarlock_test_program(test_step test_step.c)
target_link_libraries(test_step PRIVATE ${CMAKE_DL_LIBS})
oarlock_test(sim.step COMMAND test_step DEVICES sim-eager sim-late sim-newest sim-random RANKS 2 QUICK)

oarlock_test_program(test_counts test_counts.c)
target_link_libraries(test_counts PRIVATE test_scratch ${CMAKE_DL_LIBS})
oarlock_test(sim.counts COMMAND test_counts DEVICES sim-late QUICK)
