#!/bin/bash
# Lists the processes of one job on this node. The user's other jobs may have secrets in their command lines.
#
# usage: processes.sh JOB
pids=$(scontrol listpids "$1" | while read -r pid _; do [[ $pid == *[!0-9]* ]] || printf '%s,' "$pid"; done)
ps -p "$pids$$" -o pid,stat,pcpu,rss,wchan:24,args
