# Debian's ROCm compilers and headers, with all else that Open MPI, RCCL and the emulator need to build.
# Name it in `build_needs`, so that it stays out of the image.
schema: 1
packages:
  - hipcc libamdhip64-dev libamd-comgr-dev libhsa-runtime-dev
  - rocm-cmake rocm-smi librocm-smi-dev liboam-dev
  - ccache cmake make g++ perl python3 pkgconf
  - zlib1g-dev libzstd-dev libevent-dev libhwloc-dev
  - libucx-dev libibverbs-dev librdmacm-dev
# Open MPI's configure cannot find ROCm in Debian's multiarch layout, so this gives it AMD's.
run: |
  mkdir /opt/rocm
  ln -s /usr/bin /usr/include /opt/rocm/
  ln -s "/usr/lib/$(gcc -dumpmachine)" /opt/rocm/lib
