#!/usr/bin/env bash
# Runs a test that needs a real GPU, or tells CTest that it was skipped.
if ! nvidia-smi -L 2>/dev/null | grep -q '^GPU'; then
    echo "skipped: this machine has no GPU"
    exit 77
fi
exec "$@"
