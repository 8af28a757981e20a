# What the recipes that extend it share: Debian testing, with ROCm 7 and its RCCL from experimental, UCX and the
# verbs libraries.
schema: 1
gpu_support: gfx908 gfx90a gfx942 gfx950 gfx1030 gfx1100 gfx1101 gfx1200 gfx1201
base:
  debian: forky
layers:
  rocm:
    use: ../../images/rocm.yaml
    with:
      packages: libamdhip64-7 libhsa-runtime64-1 librocm-smi64-7 rocminfo
    repositories: [{suite: experimental}]
  runtime:
    needs: [rocm]
    packages:
      - librccl1 librccl1-tests
      - libucx0 ucx-utils ibverbs-providers ibverbs-utils librdmacm1t64
      - libevent-core-2.1-7t64 libevent-pthreads-2.1-7t64 libhwloc15 zlib1g
    # RCCL and AMD's Python bindings open these by their bare names, which Debian leaves to the -dev packages.
    run: |
      for library in /usr/lib/*/{libhsa-runtime64.so.1,libamdhip64.so.7,librccl.so.1}; do
        ln -s "${library##*/}" "${library%.*}"
      done
    paths:
      PATH: [/usr/libexec/rocm/librccl1-tests]
    check:
      - dpkg-query --show --showformat '${Version}' librccl1 | grep '^7\.'
image:
  history: true
  apt_sources: true
