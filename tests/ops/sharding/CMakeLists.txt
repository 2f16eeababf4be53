oarlock_test_program(test_sharding main.c harness.c bad_calls.c collectives.c random.c redistribute.c rules.c vocabulary.c)
target_link_libraries(test_sharding PRIVATE test_arrays)
oarlock_test(sharding COMMAND test_sharding RANKS 1 3 QUICK)
oarlock_test(sharding COMMAND test_sharding RANKS 4 ENVIRONMENT OARLOCK_CPU_ISA=baseline)
oarlock_test(sharding COMMAND test_sharding RANKS 2 DEVICES sim-newest TIMEOUT 500)
# Because real GPUs take seconds to start NCCL, they get a sample: see docs/contributing/gpu-check.md.
string(JOIN , cases every_placement* scalars_and_empty* gradients_come_back* gathering* partial_operands* casts*
       dropout_on_shards* random_shards* the_embedding* an_id_beyond* the_loss_survives* the_output_layer* empty_shards*
       one_ranks_bad_shard*)
oarlock_test(sharding COMMAND test_sharding DEVICES gpu RANKS 2 TIMEOUT 500
             ENVIRONMENT OARLOCK_TEST_CASES=${cases})

oarlock_test(sharding.example COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/example.sh ${MPIEXEC_EXECUTABLE} $<TARGET_FILE:sharded>)
