# One of AMD's ROCm tarballs, a release or a nightly, as a prefix layer. Used twice, it lets Open MPI
# be built against one ROCm (`build_needs`) and ship beside another (`run_needs`).
schema: 1
params:
  url:
  sha256: ""
prefix: /opt/rocm
sources:
  rocm:
    url: ${{ url }}
    sha256: ${{ sha256 }}
run: cp -a . "$PREFIX"
env:
  ROCM_PATH: /opt/rocm
  HSA_NO_SCRATCH_RECLAIM: "1"
paths:
  PATH: [/opt/rocm/bin]
  LD_LIBRARY_PATH: [/opt/rocm/lib]
check:
  - test -e /opt/rocm/lib/libamdhip64.so
