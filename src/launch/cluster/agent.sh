#!/bin/bash
# The first process on each host. It takes rocstack's orders on its input, and ends when those stop coming,
# so a host that is cut off frees its own GPUs. Its output is whatever is written to the pipe `messages`.
#
# usage: agent.sh INTERFACE NEXT_HOST
shopt -s nullglob
cd "${0%/*}" && mkfifo messages && exec 3<>messages || exit

signal() { for file in *.pid; do kill "-$1" "$(<"$file")"; done 2>/dev/null; }
trap 'signal KILL; kill $(jobs -p)' EXIT

# A request of rsh.sh may be too long for one write to a pipe, so it is in a file.
while read -r line <&3; do
  if [[ $line == *.request ]]; then printf '%s\n' "$(<"$line")"; else printf '%s\n' "$line"; fi
done &

# A refused connection proves the link as well as an accepted one does.
while :; do
  answer=$(LC_ALL=C timeout 2 bash -c ": <>/dev/tcp/$2/9 && echo refused" 2>&1)
  [[ $answer != *refused* ]] || echo reaches >&3
  read -r -t 1 <><(:)
done 2>/dev/null >&2 &

echo beat >&3
while read -r -t 30 order first second; do
  case $order in
    signal) signal "$first" ;;
    stacks) for pipe in *.stacks; do echo 1<>"$pipe"; done ;;
    status) echo "$second" 1<>"$first.status" ;;
    *) echo "$order $({ read -r state <"/sys/class/net/$1/operstate" && echo "$state"; } 2>/dev/null)" >&3 ;;
  esac
done
