# Every file in families/ is built, so that a new family needs only its line in families/list.h.
file(GLOB families CONFIGURE_DEPENDS families/*.c)

target_sources(
  oarlock_objects PRIVATE
  blocks.c family.c head.c initial_weights.c language_model.c parameter_table.c read.c
  export/export.c export/model_files.c export/ownership.c export/staging.c export/swap.c
  ${families}
  generate/end_tokens.c generate/sampler.c generate/sequence.c
  hf/agreement.c hf/config_reader.c hf/description.c hf/digest.c hf/folder.c hf/hub.c hf/sidecar_files.c hf/source.c
    hf/templates.c hf/tensor_map.c hf/text_format.c hf/vetting.c hf/weights.c
  layers/attention.c layers/call.c layers/kv_cache.c layers/projection.c layers/residual.c layers/rope.c
    layers/sliding_window.c)
