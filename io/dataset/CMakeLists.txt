target_sources(oarlock_objects PRIVATE corpus.c dataset.c encode.c packing.c prepare.c record.c shard.c team.c
                                       write_npy.c)
