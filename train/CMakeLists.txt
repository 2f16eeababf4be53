target_sources(
  oarlock_objects PRIVATE
  events.c startup.c trainer.c
  actions/evaluate.c actions/plan.c actions/plan_listing.c actions/train.c actions/verify.c actions/verify_verdict.c
    actions/verify_weights.c
  checkpoints/checkpoint_policy.c checkpoints/checkpoint_store.c checkpoints/loss_history.c checkpoints/resume.c
    checkpoints/resume_check.c checkpoints/trainer_state.c
  data/custom_data.c data/dataloader.c
  language_model/data_changes.c language_model/data_summary.c language_model/export.c language_model/export_source.c
    language_model/identity.c language_model/language_model.c language_model/migration.c language_model/origin.c
    language_model/preview.c language_model/repair.c language_model/text_format.c language_model/token_data.c
    language_model/tokenize.c
  language_model/files/file_search.c language_model/files/logs.c language_model/files/own_files.c
    language_model/files/patterns.c language_model/files/truncation.c
  layout/advice.c layout/auto_layout.c layout/workload.c
  loop/disk_wait.c loop/evaluation.c loop/loop.c loop/results.c loop/retry.c loop/step.c loop/stop.c
  metrics/kernel_warnings.c metrics/log_file.c metrics/metrics_file.c metrics/step_metrics.c metrics/tensorboard.c
    metrics/trace.c
  model/custom_model.c model/session.c
  options/config.c options/options.c
  output/error_file.c output/failure.c output/in_place_export.c output/lock.c output/outcome.c output/output.c
    output/ownership.c output/previous.c output/run_file.c output/summary.c)
