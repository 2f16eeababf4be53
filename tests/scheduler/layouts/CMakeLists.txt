add_library(test_layout STATIC layout.c)
target_link_libraries(test_layout PUBLIC test_support)

oarlock_test_program(test_layouts main.c blocks.c random_models.c forward.c matrix.c memory.c overlap.c parity.c ranges.c refusals.c
                     replicas.c sizes.c stages.c toy.c transformer.c run.c)
target_link_libraries(test_layouts PRIVATE test_layout test_fixtures ${CMAKE_DL_LIBS})
# Rows of the tables leave out what is zero.
target_compile_options(test_layouts PRIVATE -Wno-missing-field-initializers)

oarlock_test(layouts COMMAND test_layouts RANKS 1 2 QUICK)
oarlock_test(layouts COMMAND test_layouts RANKS 3 4 5 6 7 8 TIMEOUT 400)
oarlock_test(layouts COMMAND test_layouts "dp2 zero3" "pp2 micro3" "tp2 recompute" "dp2 zero2 micro2"
             DEVICES sim-late gpu RANKS 2 TIMEOUT 400)
oarlock_test(layouts COMMAND test_layouts "dp2 tp2 zero1" "dp2 pp2 zero3 micro2 recompute" "tp2 pp2 micro4"
             DEVICES sim-newest gpu RANKS 4 TIMEOUT 400)
oarlock_test(layouts COMMAND test_layouts "dp3 zero3 micro2" "pp3 micro3" DEVICES sim-random RANKS 3 TIMEOUT 400)
