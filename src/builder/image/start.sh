#!/bin/bash
# Starts an image's own command as an engine would, and says when it is about to.
#
# usage: start.sh MARKER PROGRAM [ARGUMENT...]
if ! program=$(type -P -- "$2") || [[ ! -f $program || ! -x $program ]]; then
  echo "there is no program $2 that this user may run"
  exit 127
fi
# bash would run such a file as a script, and an engine does not.
if LC_ALL=C IFS= read -r -d '' -n 2 magic 2>/dev/null <"$program" && [[ $magic != '#!' && $magic != $'\x7fE' ]]; then
  echo "$program is not a program, and has no #! line"
  exit 126
fi
echo "$1"
exec -a "$2" "$program" "${@:3}"
