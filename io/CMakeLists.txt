target_sources(
  oarlock_objects PRIVATE
  chat/chat.c chat/formats.c chat/render.c chat/template.c
  checkpoint/format.c checkpoint/manifest.c checkpoint/reader.c
    checkpoint/removal.c checkpoint/slice.c checkpoint/writer.c
  content/unsupported_formats.c content/json_shape.c content/table_shape.c content/utf16.c
  dataset/checksums.c dataset/host_copies.c dataset/corpus.c dataset/dataset.c dataset/encode.c dataset/held_out.c
    dataset/record_keys.c dataset/line_ends.c dataset/packing.c dataset/permutation.c dataset/prepare.c dataset/record.c
    dataset/unreadable_files.c dataset/shard.c dataset/special_tokens.c dataset/read_stats.c dataset/collectives.c dataset/write_npy.c
  formats/llmc.c formats/megatron.c formats/npy.c formats/safetensors_format.c formats/safetensors_reader.c
    formats/safetensors_writer.c formats/tensor_file_reader.c formats/tensor_file_writer.c formats/token_file.c
  fs/checksum.c fs/file.c fs/mapping.c fs/anonymous_file.c
  tokenizer/added_tokens.c tokenizer/bpe.c tokenizer/split_points.c tokenizer/decoder.c tokenizer/encoder.c tokenizer/export_config.c
    tokenizer/pattern.c tokenizer/json_reader.c tokenizer/settings.c tokenizer/post_processor.c tokenizer/pre_tokenize.c
    tokenizer/steps.c tokenizer/text.c tokenizer/tokenizer.c tokenizer/unicode.c tokenizer/unicode_tables.c
    tokenizer/vocabulary.c)
