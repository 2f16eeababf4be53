# See docs/contributing/simulator.md.
include(Simulator.cmake)

# These try every order themselves.
oarlock_test(sim.injected_bugs COMMAND test_injected_bugs_sim NEEDS test_injected_bugs_sim QUICK)
oarlock_test(ptx.injected_bugs COMMAND test_injected_bugs_ptx NEEDS test_injected_bugs_ptx QUICK)
set_property(TEST sim.injected_bugs.cpu APPEND PROPERTY LABELS sim)
set_property(TEST ptx.injected_bugs.cpu APPEND PROPERTY LABELS ptx)

oarlock_test_program(test_step test_step.c)
target_link_libraries(test_step PRIVATE ${CMAKE_DL_LIBS})
oarlock_test(sim.step COMMAND test_step DEVICES sim-eager sim-late sim-newest sim-random RANKS 2 QUICK)

oarlock_test_program(test_counts test_counts.c)
target_link_libraries(test_counts PRIVATE test_scratch ${CMAKE_DL_LIBS})
oarlock_test(sim.counts COMMAND test_counts DEVICES sim-late QUICK)
