#!/bin/bash
# What an engine would do for a container, done from inside a Pod.
#
# usage: tasks.sh HOLDER_PID TASK [ARGUMENT...]
shopt -s nullglob dotglob
holder=$1

# This container's processes, except its first and this task's own. A Pod may see the whole node's processes.
others() {
  local process
  for process in /proc/[0-9]*; do
    [[ ! $process/ns/mnt -ef /proc/$$/ns/mnt || " $holder $$ $PPID $BASHPID " == *" ${process#/proc/} "* ]] || echo "${process#/proc/}"
  done
}

signal() {
  local pid
  for pid in $(others); do kill -s "$1" "$pid"; done 2>/dev/null
  return 0
}

processes() {
  local pid words stat
  echo "PID STAT COMMAND"
  for pid in $(others); do
    mapfile -d '' words <"/proc/$pid/cmdline" || continue
    stat=$(<"/proc/$pid/stat") || continue
    stat=${stat##*) }
    [[ ${words[0]##*/} == bash ]] || echo "$pid ${stat%% *} ${words[*]}"
  done 2>/dev/null
}

# The container's count of OOM kills, under either version of cgroups.
memory_kills() {
  local file name count own
  own=$(sed -n 's/^0:://p' /proc/self/cgroup)
  for file in /sys/fs/cgroup"$own"/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
    [[ -r $file ]] || continue
    while read -r name count; do [[ $name != oom_kill ]] || echo "$count"; done <"$file"
    return
  done
}

# Kills what the last case left running, empties each FOLDER except for its mounts, and unpacks standard input.
renew() {
  local folder path
  signal KILL
  signal KILL
  for folder; do
    [[ $folder != /dev/mqueue ]] || ipcrm --all 2>/dev/null
    for path in "$folder"/*; do
      [[ $path != /rocstack/tools && $(</proc/self/mountinfo) != *" ${path// /\\040}"[\ /]* ]] || continue
      rm -rf "$path" 2>/dev/null || { chmod -R u+rwx "$path" && rm -rf "$path"; } || return
    done
  done
  tar -xmf - -C / --no-same-owner && memory_kills
}

# Exits with 44 if FOLDER has no NAME.
archive() {
  [[ -e $1/$2 || -L $1/$2 ]] || exit 44
  # tar exits with 1 if a file changed while it was read.
  TAR_OPTIONS=--ignore-failed-read tar -cf - -C "$1/" "./$2" || (($? == 1))
}

# The GPUs' device nodes that this user may not open, each with its group.
closed_nodes() {
  local node
  for node in /dev/kf[d] /dev/dri/renderD*; do [[ -r $node && -w $node ]] || stat -c '%n %g' "$node"; done
}

"${@:2}"
