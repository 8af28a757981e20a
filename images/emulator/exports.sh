#!/bin/bash
# Makes the emulator export all that the stack's HIP runtime and ROCm SMI do, with the same symbol versions.
# A HIP call that is not written ends the program, by name. ROCm SMI answers that it is not supported.
#
# usage: exports.sh LIBAMDHIP64 LIBROCM_SMI64 OBJECT...
# It writes versions.map and missing.c.
set -euo pipefail
export LC_ALL=C

functions() { nm --dynamic --defined-only "$1" | awk '$2 ~ /[TW]/ { print $3 }'; }

nm --defined-only "${@:3}" | awk '$2 == "T" { print $3 }' >written.txt
{
  functions "$1"
  functions "$2" | sed -n 's/^rsmi_[^@]*$/&@@smi/p'
} | awk -F @@ '
  NR == FNR { written[$1]; next }
  NF == 2 {
    names[$2] = names[$2] " " $1 ";"
    if ($1 in written) next
    if ($2 == "smi") print "int " $1 "(void) { return not_supported; }"
    else print "void " $1 "(void) { rocstack_lacks_call(\"" $1 "\"); }"
  }
  BEGIN { print "enum { not_supported = 2 };\nvoid rocstack_lacks_call(const char *name);" }
  END { for (version in names) print version " { global:" names[version] " };" | "sort >versions.map" }
' written.txt - >missing.c
echo 'hidden { local: *; };' >>versions.map
