# One of AMD's ROCm tarballs, a release or a nightly, as a prefix layer. Used twice, it lets Open MPI
# be built against one ROCm (`build_needs`) and ship beside another (`run_needs`).
schema: 1
params:
  # The folder of the tarballs, with its last slash. For the nightlies, https://nightly.repo.amd.com/rocm/core/tarball/.
  channel: https://stable.repo.amd.com/rocm/core/tarball/
  # By default the channel's latest, which the lock pins.
  version: {list: "${{ channel }}", match: 'linux-${{ family }}-(\d[^"/<>]*?)\.tar\.gz'}
  # Such as gfx94X-dcgpu, gfx950-dcgpu or gfx90a, which are smaller downloads.
  family: multiarch
  # A tarball by another name. The three params above then mean nothing.
  url: ${{ channel }}therock-dist-linux-${{ family }}-${{ version }}.tar.gz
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
# Whatever a shipped file links to ships too. These are run or opened by name: HIP opens comgr, RCCL opens HSA and its
# plug-ins, and Python's bindings open HIP and RCCL.
keep:
  - "/opt/rocm/bin/{rocminfo,amd-smi,rocm-smi,*_perf}"
  - "/opt/rocm/lib/lib{amdhip64,hiprtc,amd_comgr,hsa-runtime64,hsa-amd-aqlprofile64,amd_smi,rocm_smi64,rccl,nccl}*.so*"
  - "/opt/rocm/share/{doc,rccl,therock,amd_smi}"
  - "/opt/rocm/{.info,libexec/amdsmi_cli,libexec/rocm_smi,lib/rocm_sysdeps/share}"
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
