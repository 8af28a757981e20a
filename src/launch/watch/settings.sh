#!/bin/bash
# Tests from inside a container that it has its settings, and prints "KEY held|broken|unknown WHAT" for each.
# The input has a key, a name and a value for each setting, and a NUL after each of those.
# The script is sourced, and its own variables start with an underscore, so that it sees the bench's.

_is_mounted() {
  while read -r _ _ _ _ _point _; do
    printf -v _point %b "${_point//\\/\\0}"
    [[ ! $_point -ef $1 ]] || return 0
  done </proc/self/mountinfo
  return 1
}

# The lowest limit of this process's cgroup and of its ancestors, in version 2 or 1.
_memory_limit() {
  while IFS=: read -r _ _controllers _path; do
    case ,$_controllers, in
      ,,) _root=/sys/fs/cgroup _file=memory.max ;;
      *,memory,*) _root=/sys/fs/cgroup/memory _file=memory.limit_in_bytes ;;
      *) continue ;;
    esac
    while :; do
      if read -r _bytes <"$_root$_path/$_file"; then
        [[ $_bytes != max ]] || _bytes=$((1 << 62))
        [[ -n $_lowest && $_lowest -le $_bytes ]] || _lowest=$_bytes
      fi
      [[ $_path == */* ]] || break
      _path=${_path%/*}
    done
  done </proc/self/cgroup 2>/dev/null
  echo "$_lowest"
}

while IFS= read -r -d '' _key && IFS= read -r -d '' _name && IFS= read -r -d '' _value; do
  _result=broken
  case $_key in
    env) [[ ${!_name+set} != set || ${!_name} != "$_value" ]] || _result=held ;;
    workdir) [[ ! . -ef $_name ]] || _result=held ;;
    mounts) ! _is_mounted "$_name" || _result=held ;;
    devices) [[ ! -e $_name ]] || _result=held ;;
    memory)
      _limit=$(_memory_limit)
      if [[ -z $_limit ]]; then _result=unknown; elif ((_limit <= _value)); then _result=held; fi
      ;;
  esac
  echo "$_key $_result ${_name//$'\n'/ }"
done
