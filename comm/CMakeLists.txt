target_sources(
  oarlock_objects PRIVATE
  affinity.c call_check.c comm.c connect.c embedded.c mesh.c peers.c queue.c step_times.c timeouts.c tracing.c world.c
  monitor/consensus.c monitor/detection.c monitor/mailbox.c monitor/monitor.c monitor/watchdog.c
  mpi/drain.c mpi/host_channel.c mpi/host_reduce.c mpi/host_transfer.c mpi/tree.c
  process/launcher.c process/lifeline.c process/process_watch.c process/shutdown.c)
