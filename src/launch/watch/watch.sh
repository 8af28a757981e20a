#!/bin/bash
# Execs a command, with the variables that watch it and all of its children.
#
# usage: watch.sh COMMAND...
# shellcheck source=src/launch/watch/settings.sh
[[ ! -s /rocstack/tools/settings ]] || source /rocstack/tools/settings.sh </rocstack/tools/settings >>/rocstack/evidence/all.settings

if [[ -z ${ROCSTACK_NO_PRELOAD-} ]]; then
  export LD_PRELOAD=${LD_PRELOAD:+$LD_PRELOAD:}/rocstack/tools/preload.so
  # AddressSanitizer would refuse to come after a preloaded library.
  export ASAN_OPTIONS=verify_asan_link_order=0${ASAN_OPTIONS:+:$ASAN_OPTIONS}
fi

# This file's time separates the files that the bench writes from older ones.
[[ -e /rocstack/evidence/started ]] || : >/rocstack/evidence/started

[[ ! -d /rocstack/cores ]] || ulimit -S -c hard

# RCCL writes its INIT lines while it connects, and none for each collective. It takes the level in any case,
# so preload.c can tell this one from any that a script sets later.
level=${NCCL_DEBUG-}
if [[ ${ROCSTACK_RCCL_LOG-} == unasked && -z $level${NCCL_DEBUG_FILE-} ]] ||
  [[ ${ROCSTACK_RCCL_LOG-} == needed && ${level^^} != INFO && ${level^^} != TRACE ]]; then
  export NCCL_DEBUG=Info NCCL_DEBUG_SUBSYS=INIT NCCL_DEBUG_FILE=/rocstack/evidence/%p.rccl
fi
unset ROCSTACK_RCCL_LOG

exec -- "$@"
