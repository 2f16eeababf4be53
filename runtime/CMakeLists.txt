target_sources(
  oarlock_objects PRIVATE
  core/base.c core/call.c core/decimal.c core/error.c core/escape.c core/fault.c core/job.c core/json.c
    core/sized.c core/system_error.c core/thread.c core/wait.c
  device/host_devices.c device/run_ahead.c
  fs/atomic_write.c fs/folder.c fs/io_watch.c fs/io_wrappers.c fs/path.c fs/permissions.c
  hardware/cgroup.c hardware/nvml.c
  hardware/affinity/assignment.c hardware/affinity/binding.c hardware/affinity/cores.c hardware/affinity/cpu_set.c
    hardware/affinity/gpus.c hardware/affinity/nics.c hardware/affinity/visible.c
  hardware/health/cuda.c hardware/health/gpus.c hardware/health/inspection.c hardware/health/nvlinks.c
    hardware/health/pcie.c hardware/health/ports.c
  hardware/topology/devices.c hardware/topology/links.c hardware/topology/load.c hardware/topology/topology.c
  memory/arena.c memory/external.c memory/free_lists.c memory/guards.c memory/pinned.c memory/pool.c
    memory/size_cache.c
  tensor/elements.c tensor/handles.c tensor/random.c tensor/shape.c tensor/sharding.c tensor/tape.c tensor/value.c
  trace/cost_model.c trace/launch_log.c trace/stream_timestamps.c trace/timeline.c trace/trace.c trace/trace_file.c)
