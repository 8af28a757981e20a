#!/bin/sh
# Serves the cluster's API at FOLDER/api until standard input closes, which happens however rocstack dies.
#
# usage: proxy.sh FOLDER [KUBECTL_FLAG...]
folder=$1
shift
(
  # By default, kubectl proxy refuses exec and attach.
  kubectl proxy --unix-socket="$folder/api" --reject-paths='^$' --append-server-path "$@" &
  trap 'kill $!; exit' TERM
  wait
  touch "$folder/ended"
) </dev/null &
read -r _
kill $! 2>/dev/null
wait
rm -rf "$folder"
