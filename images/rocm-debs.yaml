# HIP and RCCL from one of AMD's apt repositories, as a system layer. It checks no signature, since the nightlies have
# none. To check a release's, give `repositories` with AMD's key beside `use`.
schema: 1
params:
  # The repository for the base, with its last slash: one night's, or a release's such as
  # https://stable.repo.amd.com/rocm/core/packages/ubuntu2404/.
  channel:
  # The two numbers in each package's name, such as 10.0. By default the channel's latest, which the lock pins.
  version:
    list: ${{ channel }}dists/stable/main/binary-amd64/Packages
    match: '^Package: amdrocm-rccl-dev(\d+\.\d+)$'
  # One gfx target, such as gfx942, or a pattern.
  family: gfx*
  # Others of the repository, such as amdrocm-rccl-test10.0-gfx942.
  packages: ""
repositories:
  - {url: "${{ channel }}", suite: stable, trusted: true}
packages:
  - amdrocm-runtime-dev${{ version }} amdrocm-rccl-dev${{ version }} amdrocm-rccl${{ version }}-${{ family }}
  - ${{ packages }}
# Only the package amdrocm-core makes these links, and it brings all the maths libraries.
run: |
  cd /opt/rocm
  [[ -e core ]] || ln -s core-${{ version }} core
  for folder in bin include lib; do [[ -e $folder ]] || ln -s "core/$folder" "$folder"; done
# Whatever a shipped file links to ships too. These are run or opened by name: HIP opens comgr, RCCL opens HSA and its
# plug-ins, and Python's bindings open HIP and RCCL.
keep:
  - "/opt/rocm/core/bin/{rocminfo,amd-smi,rocm-smi,*_perf}"
  - "/opt/rocm/core/lib/lib{amdhip64,hiprtc,amd_comgr,hsa-runtime64,hsa-amd-aqlprofile64,amd_smi,rocm_smi64,rccl,nccl}*.so*"
  - "/opt/rocm/core/share/{doc,rccl,therock,amd_smi}"
  - "/opt/rocm/core/{.info,libexec/amdsmi_cli,libexec/rocm_smi,lib/rocm_sysdeps/share}"
env:
  ROCM_PATH: /opt/rocm/core-${{ version }}
  HIP_PATH: /opt/rocm/core-${{ version }}
  HSA_NO_SCRATCH_RECLAIM: "1"
paths:
  PATH: [/opt/rocm/bin]
  LD_LIBRARY_PATH: [/opt/rocm/lib]
  CMAKE_PREFIX_PATH: ["/opt/rocm/core-${{ version }}"]
check:
  - test -e /opt/rocm/lib/libamdhip64.so
