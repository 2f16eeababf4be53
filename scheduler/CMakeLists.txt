target_sources(oarlock_objects PRIVATE batch.c block.c buckets.c gradients.c model.c optimizer.c parameter.c pipeline.c
                                       replicas.c schedule.c stages.c timetable.c trade.c weights.c)
