target_sources(oarlock_objects PRIVATE dataset.c file.c npy.c permutation.c safetensors_format.c
                                       safetensors_reader.c safetensors_writer.c token_file.c)
add_subdirectory(checkpoint)

add_subdirectory(tokenizer)
