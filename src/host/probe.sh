#!/bin/bash
# Reads an engine's host from inside a container, which shares its kernel and has its /dev at /host/dev.
# Prints "file PATH LINE" for each line of each file, and "device PATH UID GID MODE".
#
# usage: probe.sh TOPOLOGY FILE...
shopt -s nullglob
cd / || exit
for file in "$1"/*/properties "$1"/*/io_links/*/properties "${@:2}"; do
  while read -r line || [[ -n $line ]]; do echo "file $file $line"; done <"$file"
done 2>/dev/null
cd /host || exit
for node in dev/kfd dev/dri/* dev/infiniband/*; do
  [[ ! -c $node ]] || stat -c 'device %n %u %g %a' "$node"
done
