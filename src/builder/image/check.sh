#!/bin/bash
# Runs a layer's check with pipefail, except that SIGPIPE is no failure: in `tool | grep -q x`, the tool
# dies of it whenever grep ends first.
#
# `first` is plain pipefail, and ends with status 141 as soon as a SIGPIPE could have changed a result.
# `again` gives each pipeline its last status, and fails if an earlier member failed in any other way.
#
# usage: check.sh first|again COMMAND
rocstack_pass=$1
rocstack_command=$2
rocstack_shell=
set --

# Takes the statuses of a pipeline, and then $_, which keeps its value that way.
rocstack_watch() {
  # A subshell inherits the DEBUG trap but not this one, which sees its last pipeline.
  if [[ $rocstack_shell != "$BASHPID" ]]; then
    rocstack_shell=$BASHPID
    trap 'rocstack_watch "${PIPESTATUS[@]}" "$_"' EXIT
  fi
  while (($# > 2)); do
    case $rocstack_pass:$1 in
      first:141) kill -USR1 $$ ;;
      again:0 | again:141 | first:*) ;;
      *) exit "$1" ;;
    esac
    shift
  done
}

trap 'exit 141' USR1
[[ $rocstack_pass == again ]] || set -o pipefail
set -euT
trap 'rocstack_watch "${PIPESTATUS[@]}" "$_"' DEBUG RETURN
eval "$rocstack_command"$'\n\nexit'
