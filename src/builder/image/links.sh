#!/bin/bash
# Asks the system's own loader about each program and library in a folder, as `ldd -r` does. It needs only bash.
#
# usage: links.sh FOLDER
# Prints, for each file that is linked to others: a NUL, its path, a NUL, and the loader's answer.
shopt -s globstar nullglob dotglob
export LC_ALL=C

loader=
for candidate in /lib*/ld-linux*.so.* /usr/lib*/ld-linux*.so.*; do
  if "$candidate" --verify "$BASH" &>/dev/null; then loader=$candidate && break; fi
done

for file in "$1"/**; do
  [[ -f $file && ! -L $file ]] || continue
  IFS= read -r -d '' -n 4 magic <"$file"
  [[ $magic == $'\x7fELF' ]] || continue
  if [[ -z $loader ]]; then
    printf '\0%s\0%s\n' "$file" "glibc's loader => not found"
    continue
  fi
  # The status is 1 for a static program, which the loader would run, and for a GPU's code.
  "$loader" --verify "$file" &>/dev/null || (($? == 2)) || continue
  printf '\0%s\0' "$file"
  LD_TRACE_LOADED_OBJECTS=1 LD_WARN=1 LD_BIND_NOW=1 "$loader" "$file" 2>&1
done
exit 0
