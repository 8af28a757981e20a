# ROCm from one of AMD's pip indexes, as a virtual environment. It needs a layer that has python3. Its ROCM_PATH is
# /opt/rocm-sdk/root, so give that as `rocm_path` to the layer files that build against it.
schema: 1
params:
  # The index, with its last slash. For the nightlies, https://nightly.repo.amd.com/rocm/whl-next/.
  channel: https://stable.repo.amd.com/rocm/whl-next/
  # By default the channel's latest, which the lock pins.
  version: {list: "${{ channel }}rocm/", match: 'rocm-(\d[^"/<>]*?)\.tar\.gz'}
  # One gfx target, such as gfx942, is a smaller download.
  family: all
prefix: /opt/rocm-sdk
pip:
  - --index-url ${{ channel }}
  - rocm[libraries,devel,device-${{ family }}]==${{ version }}
# `init` unpacks the headers and the libraries' bare names. It writes into the environment, so it cannot wait for a run.
run: |
  "$PREFIX/bin/rocm-sdk" init
  ln -s --relative "$("$PREFIX/bin/rocm-sdk" path --root)" "$PREFIX/root"
# Whatever a shipped file links to ships too. These are run or opened by name: HIP opens comgr, RCCL opens HSA and its
# plug-ins, and Python's bindings open HIP and RCCL.
keep:
  - "/opt/rocm-sdk/lib/python*/site-packages/_rocm_sdk_*/bin/{rocminfo,amd-smi,rocm-smi}"
  - "/opt/rocm-sdk/lib/python*/site-packages/_rocm_sdk_*/lib/lib{amdhip64,hiprtc,amd_comgr,amd_smi,rocm_smi64}*.so*"
  - "/opt/rocm-sdk/lib/python*/site-packages/_rocm_sdk_*/lib/lib{hsa-runtime64,hsa-amd-aqlprofile64,rccl,nccl}*.so*"
  - "/opt/rocm-sdk/lib/python*/site-packages/_rocm_sdk_*/share/{doc,rccl,therock,amd_smi}"
  - "/opt/rocm-sdk/lib/python*/site-packages/_rocm_sdk_*/{.info,libexec/amdsmi_cli,libexec/rocm_smi,lib/rocm_sysdeps/share}"
  # The environment, with the module rocm_sdk, by which PyTorch finds the libraries.
  - "/opt/rocm-sdk/lib/python*/site-packages/{rocm*,_rocm_sdk_*/__init__.py}"
  - "/opt/rocm-sdk/{pyvenv.cfg,bin/python*,bin/rocm-sdk}"
env:
  ROCM_PATH: /opt/rocm-sdk/root
  HIP_PATH: /opt/rocm-sdk/root
  HSA_NO_SCRATCH_RECLAIM: "1"
paths:
  PATH: [/opt/rocm-sdk/root/bin]
  LD_LIBRARY_PATH: [/opt/rocm-sdk/root/lib]
  CMAKE_PREFIX_PATH: [/opt/rocm-sdk/root]
check:
  - test -e /opt/rocm-sdk/root/lib/libamdhip64.so
