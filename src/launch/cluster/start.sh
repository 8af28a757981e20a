#!/bin/bash
# Runs a command where agent.sh can signal it.
pid_file=${0%/*}/$$.pid
(
  echo $BASHPID >"$pid_file"
  exec "$@"
)
status=$?
rm -f "$pid_file"
exit $status
