target_sources(oarlock_objects PRIVATE alarm.c host_channel.c host_reduce.c host_transfer.c mesh.c placement.c
                                       queue.c world.c)
