# Debian's ROCm, with Open MPI and RCCL compiled from their upstream tarballs, and Debian's UCX and verbs
# libraries. No compiler ships.
schema: 1
extends: common/trixie.yaml
name: debian
params:
  gpu_targets: gfx90a
  allreduce_only: "false"
# Its RCCL is older than MI300. For that and later GPUs, use rocm7.yaml.
gpu_support: gfx803 gfx900 gfx906 gfx908 gfx90a gfx1030 gfx1100 gfx1101 gfx1102
layers:
  runtime:
    packages:
      - libucx0 ibverbs-providers ibverbs-utils librdmacm1t64
      - libevent-core-2.1-7t64 libevent-pthreads-2.1-7t64 libhwloc15 zlib1g
  toolchain:
    use: ../images/rocm-toolchain.yaml
    needs: [runtime]
  openmpi:
    use: ../images/openmpi.yaml
    with: {configure_flags: --with-ucx}
    build_needs: [toolchain]
    run_needs: [runtime]
  rccl:
    use: ../images/rccl.yaml
    with:
      gpu_targets: ${{ gpu_targets }}
      allreduce_only: ${{ allreduce_only }}
    needs: [runtime]
    build_needs: [toolchain]
  collbench:
    use: ../images/collbench.yaml
    needs: [openmpi, rccl]
    build_needs: [toolchain]
  tracer:
    use: ../images/tracer.yaml
    needs: [openmpi]
    build_needs: [toolchain]
  emulator:
    use: ../images/emulator.yaml
    needs: [runtime]
    build_needs: [toolchain]
image:
  layers: [collbench, tracer, emulator]
  exclude: ["/opt/*/share/doc", "/opt/*/share/man"]
bench:
  ranks: 4
  timeout: 120s
  bins: [collbench]
  args: -b 1K -e 4M -f 4 -n 5
  emulated_args: -e 1M -n 1 -w 0
  judge: rccl-tests
  expect:
    libraries: {libmpi.so: openmpi, librccl.so: rccl}
  suites:
    - {name: mpi-alltoall, args: alltoall --backend mpi, gpus: 0}
    - {name: mpi-all-reduce, args: all_reduce --backend mpi, gpus: 0}
    - {name: rccl-all-reduce, args: all_reduce --backend rccl -e 256M, ranks: 2, gpus: 2, optional: true}
