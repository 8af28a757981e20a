#!/bin/bash
# Writes the stacks of a process, or of the one thread that has crashed, under a line that says whose they are.
#
# usage: unwind.sh PID RANK [THREAD SIGNAL]
pid=$1 rank=$2 thread=${3-} signal=${4-}
elfutils=${0%/*}/elfutils
read -r program <"/proc/$pid/comm" || exit

if [[ -n $signal ]]; then
  signal=SIG$(kill -l "$signal")
  echo "rocstack: $program${rank:+ of rank $rank} caught signal $signal" >&2
  file=/rocstack/evidence/$pid.crash
else
  # A process can have only one tracer at a time.
  set -o noclobber
  file=/rocstack/evidence/$pid.stack
fi
exec >"$file" 2>&1 || exit
echo "${rank:--} ${signal:--} $program"
exec "$elfutils/loader" --library-path "$elfutils" "$elfutils/eu-stack" --activation --module -n 100 \
  ${thread:+-1} --pid "${thread:-$pid}"
