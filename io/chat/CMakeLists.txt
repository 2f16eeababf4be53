target_sources(oarlock_objects PRIVATE chat.c formats.c render.c template.c)
