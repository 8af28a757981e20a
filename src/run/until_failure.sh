#!/bin/bash
# Runs a layer's script, and then becomes a command in the folder and with the variables that it stopped with.
#
# usage: until_failure.sh COMMAND...
state=/tmp/.rocstack-state
# shellcheck disable=SC2016 # the inner shell fills these in
bash -euo pipefail -c '
  exec {rocstack_state}>"$1"
  shift
  rocstack_save() {
    printf "rocstack_command=%q\ncd %q\n" "$1" "$PWD"
    for rocstack_name in $(compgen -v); do
      case $rocstack_name in
        BASH* | COMP_* | EPOCH* | FUNCNAME | LINENO | *RANDOM | SECONDS | SHELLOPTS | SHLVL | IFS | rocstack_*) ;;
        *) printf "export %s=%q\n" "$rocstack_name" "${!rocstack_name-}" ;;
      esac
    done
  }
  set -E
  trap '\''rocstack_save "$BASH_COMMAND" >&$rocstack_state'\'' ERR
  trap '\''[[ -s /dev/fd/$rocstack_state ]] || rocstack_save "$BASH_COMMAND" >&$rocstack_state'\'' EXIT
  source "$0"' /tmp/.rocstack/run "$state" </dev/null >&2
status=$?

rocstack_command=
# shellcheck source=/dev/null
source "$state" 2>/dev/null
if ((status == 0)); then
  echo "rocstack: the script did not fail this time" >&2
else
  echo "rocstack: the script stopped with status $status${rocstack_command:+, at: $rocstack_command}" >&2
fi
exec "$@"
