#!/bin/bash
# Holds a job's nodes for rocstack, which starts its steps from outside. FILE keeps changing while rocstack
# lives, and at last says "end STATUS".
#
# usage: batch.sh FILE
last=
for ((silent = 0; silent < 120; silent++)); do
  now=$(cat "$1") || exit
  [[ $now != end\ * ]] || exit "${now#end }"
  [[ $now == "$last" ]] || last=$now silent=0
  sleep 1
done
exit 1
