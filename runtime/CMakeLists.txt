target_sources(oarlock_objects PRIVATE base.c error.c sized.c)
