#!/bin/bash
# Reads a host from a Slurm step or from a container, which shares its kernel and has its dev/ under ROOT.
# Prints "file PATH LINE" for each line of each file, "device PATH UID GID MODE", and "visible LIST".
#
# usage: probe.sh ROOT PATTERN...
shopt -s nullglob
cd / || exit
for pattern in "${@:2}"; do
  for file in $pattern; do
    if [[ $file == */config ]]; then
      echo "file $file $(od -An -v -tx1 -w4096 "$file")"
      continue
    fi
    # An empty line ends /proc/cpuinfo's first CPU.
    while
      line=
      read -r line
      [[ -n $line ]]
    do echo "file $file $line"; done <"$file"
  done
done 2>/dev/null
[[ -z ${SLURM_JOB_ID-} || ! -v ROCR_VISIBLE_DEVICES ]] || echo "visible $ROCR_VISIBLE_DEVICES"
cd "$1" || exit
for node in dev/kfd dev/dri/* dev/infiniband/*; do
  [[ ! -c $node ]] || stat -c 'device %n %u %g %a' "$node" || exit
done
