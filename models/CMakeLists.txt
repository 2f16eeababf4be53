target_sources(oarlock_objects PRIVATE config_reader.c description.c export.c family.c folder.c gpt2.c language_model.c layout.c
                                       llama.c rope.c source.c staging.c weights.c)
