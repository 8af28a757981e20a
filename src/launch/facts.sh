#!/bin/bash
# Prints what an image has: "bash", "libibverbs" and "provider NAME", and then "mpirun" and its version.
shopt -s nullglob
echo bash

IFS=: read -r -a folders <<<"${LD_LIBRARY_PATH-}"
folders+=(/usr/lib /usr/lib64 /usr/lib/*-linux-* /usr/local/lib /usr/local/lib64)
IFS=':;' read -r -a named <<<"${RDMAV_DRIVERS-}"
providers=()
for folder in "${folders[@]}"; do
  [[ ! -e $folder/libibverbs.so.1 ]] || echo libibverbs
  providers+=("$folder"/lib*-rdmav*.so "$folder"/libibverbs/lib*-rdmav*.so)
done
for path in "${named[@]}"; do providers+=("$path"-rdmav*.so); done
for path in "${providers[@]}"; do
  name=${path##*/lib}
  echo "provider ${name%-rdmav*}"
done

if type -P mpirun >/dev/null; then
  echo mpirun
  mpirun --version 2>&1 || true
fi
