#!/bin/bash
# Runs a command, ends both of its streams with a NUL, TOKEN and its status, and then waits to be killed.
#
# usage: exec.sh TOKEN COMMAND...
trap : INT TERM
# The command keeps its error stream, but bash's own "Killed" does not reach the log.
{ (exec "${@:2}" 2>&3 3>&-); } 3>&2 2>/dev/null
status=$?
printf '\0%s%03d' "$1" $status
printf '\0%s%03d' "$1" $status >&2
read -r <><(:)
