#!/usr/bin/env bash
# Usage: on-host.sh HOST WORD...
# Stands in for ssh: runs a shell's line in the network namespace HOST, under that host name. The host has shared
# memory of its own, and knows only the names in $CLUSTER/hosts.
set -euo pipefail
# shellcheck disable=SC2016
exec ip netns exec "$1" unshare --uts --ipc --mount bash -ec '
    hostname "$1"
    mount --types tmpfs none /dev/shm
    mount --bind "$CLUSTER/hosts" /etc/hosts
    mount --bind "$CLUSTER/nsswitch.conf" /etc/nsswitch.conf
    exec bash -c "${*:2}"' - "$@"
