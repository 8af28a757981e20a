#!/bin/bash
# Stands in for ssh: asks rocstack to run shell text on another host, and waits for its status.
#
# usage: rsh.sh [-FLAG]... HOST WORD...
cd "${0%/*}" || exit
while [[ $1 == -* ]]; do shift; done
rm -f $$.status && mkfifo $$.status && exec 3<>$$.status || exit
LC_ALL=C printf 'start %s %s %q #end\n' $$ "$1" "${*:2}" >$$.request
echo $$.request >messages
until read -r -t 1 status <&3; do kill -0 $PPID 2>/dev/null || exit; done
exit "$status"
