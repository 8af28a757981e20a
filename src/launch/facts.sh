#!/bin/bash
# Prints what an image has: "bash", "libibverbs" and "provider NAME", and then its mpirun's version.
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

mpirun --version 2>&1 || true
