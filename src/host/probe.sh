#!/bin/bash
# Reads a host from a Slurm step or from a container, which shares its kernel and has its dev/ under ROOT.
# Prints "file PATH LINE" for each line of each file, "device PATH UID GID MODE", and "visible LIST".
#
# usage: probe.sh ROOT TOPOLOGY FILE...
shopt -s nullglob
cd / || exit
for file in "$2"/*/properties "$2"/*/io_links/*/properties "${@:3}"; do
  while read -r line || [[ -n $line ]]; do echo "file $file $line"; done <"$file"
done 2>/dev/null
[[ -z ${SLURM_JOB_ID-} || ! -v ROCR_VISIBLE_DEVICES ]] || echo "visible $ROCR_VISIBLE_DEVICES"
cd "$1" || exit
for node in dev/kfd dev/dri/* dev/infiniband/*; do
  [[ ! -c $node ]] || stat -c 'device %n %u %g %a' "$node" || exit
done
