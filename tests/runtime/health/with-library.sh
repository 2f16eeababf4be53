#!/usr/bin/env bash
# Usage: with-library.sh FOLDER COMMAND...
# Runs the command with the folder's libraries ahead of the system's.
export LD_LIBRARY_PATH=$1${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
exec "${@:2}"
