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
run: |
  cp -a . "$PREFIX"
  # Its CMake files name libraries by their paths on the system that it was built on.
  [[ ! -d $PREFIX/lib/cmake ]] || find "$PREFIX/lib/cmake" -type f -name '*.cmake' \
    -exec sed -i -E 's,/usr/lib64/lib([^/;" ]+)\.so,\1,g' {} +
env:
  ROCM_PATH: /opt/rocm
  HIP_PATH: /opt/rocm
  HSA_NO_SCRATCH_RECLAIM: "1"
paths:
  PATH: [/opt/rocm/bin]
  LD_LIBRARY_PATH: [/opt/rocm/lib]
  CMAKE_PREFIX_PATH: [/opt/rocm]
check:
  - test -e /opt/rocm/lib/libamdhip64.so
