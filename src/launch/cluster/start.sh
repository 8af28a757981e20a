#!/bin/bash
# Runs a command where agent.sh can signal it, and can ask for its stacks.
own=${0%/*}/$$

# Under Apptainer, each command has a user namespace of its own, and no other may look into its processes.
mkfifo "$own.stacks"
while read -r; do
  bash /rocstack/tools/stacks.sh
  echo unwound >"${0%/*}/messages"
done <>"$own.stacks" >/dev/null 2>&1 &
unwinder=$!

# The command keeps its error stream, but bash's own "Killed" does not reach the log.
{ (
  echo $BASHPID >"$own.pid"
  exec "$@" 2>&3 3>&-
); } 3>&2 2>/dev/null
status=$?
kill $unwinder
rm -f "$own.pid" "$own.stacks"
exit $status
