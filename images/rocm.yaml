# ROCm's runtime from apt, as a system layer: Debian's by default. For AMD's repository, give
# `repositories` beside `use`, and its package names in `with`.
schema: 1
params:
  packages: libamdhip64-5 librocm-smi64-1 rocminfo
packages: ${{ packages }}
env:
  # RCCL stops or slows down without this on MI200 and later.
  HSA_NO_SCRATCH_RECLAIM: "1"
check:
  - ldconfig -p | grep libamdhip64.so
