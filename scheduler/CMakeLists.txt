target_sources(oarlock_objects PRIVATE batch.c block.c buckets.c model.c optimizer.c parameter.c schedule.c)
