#!/bin/bash
# Writes the stacks of this container's processes, except its shells.
evidence=/rocstack/evidence
running=0
for process in /proc/[0-9]*; do
  # Apptainer shows all of the host's processes.
  [[ $process/root$evidence -ef $evidence && ! $process/exe -ef $BASH ]] || continue
  declare -A found=()
  while IFS='=' read -r -d '' name value; do
    case $name in OMPI_COMM_WORLD_RANK | PMI_RANK | RANK) found[$name]=$value ;; esac
  done <"$process/environ"
  rank=${found[OMPI_COMM_WORLD_RANK]:-${found[PMI_RANK]:-${found[RANK]-}}}
  (exec -c "$BASH" "${0%/*}/unwind.sh" "${process#/proc/}" "$rank") &
  ((++running % 16)) || wait
done 2>/dev/null
wait
