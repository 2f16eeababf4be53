target_sources(
  oarlock_objects PRIVATE
  checkpoint/manifest.c checkpoint/load.c checkpoint/local_shard.c checkpoint/save.c
  model/block.c model/drift_report.c model/model.c model/names.c model/parameter.c model/parameter_read.c
    model/replicas.c
  optim/groups.c optim/lr_schedule.c optim/optimizer.c
  pipeline/batch.c pipeline/meta_neighbors.c pipeline/micro_batches.c pipeline/p2p.c pipeline/partition.c
    pipeline/pipeline.c pipeline/schedules.c
  planner/estimate.c planner/gpus.c planner/hardware.c planner/pipeline_time.c planner/probe.c planner/dry_run.c
    planner/search.c
  zero/buckets.c zero/grad_reduce.c zero/param_gather.c)
