# ROCm's runtime, Open MPI and RCCL from Debian's packages, with collbench compiled on top.
# It needs no registry and no GPU: with --emulate, its RCCL suites run on the CPU.
schema: 1
name: quickstart
# Its RCCL is older than MI300. For that and later GPUs, use rocm7.yaml.
gpu_support: gfx803 gfx900 gfx906 gfx908 gfx90a gfx1010 gfx1030 gfx1100 gfx1101 gfx1102
base:
  debian: trixie
layers:
  rocm:
    use: ../images/rocm.yaml
  runtime:
    needs: [rocm]
    packages: [openmpi-bin, librccl1]
  collbench:
    use: ../images/collbench.yaml
    needs: [runtime]
    build_packages: &compiler [ccache, g++, make, libopenmpi-dev, librccl-dev, librocm-smi-dev, libzstd-dev]
  tracer:
    use: ../images/tracer.yaml
    needs: [runtime]
    build_packages: *compiler
  emulator:
    use: ../images/emulator.yaml
    needs: [runtime]
    build_packages: *compiler
image:
  layers: [collbench, tracer, emulator]
  history: true
  apt_sources: true
bench:
  ranks: 4
  timeout: 120s
  bins: [collbench]
  args: -b 1K -e 4M -f 4 -n 5
  emulated_args: -e 1M -n 1 -w 0
  judge: rccl-tests
  expect:
    libraries: {libmpi.so: runtime, librccl.so: runtime}
  suites:
    - {name: mpi-all-gather, args: all_gather --backend mpi, gpus: 0}
    - {name: mpi-broadcast, args: broadcast --backend mpi, gpus: 0}
    - {name: mpi-alltoall, args: alltoall --backend mpi, gpus: 0}
    - {name: mpi-all-reduce, args: all_reduce --backend mpi, gpus: 0}
    - {name: rccl-all-reduce, args: all_reduce --backend rccl -e 256M, ranks: 2, gpus: 2, optional: any-host}
    - {name: rccl-alltoall, args: alltoall --backend rccl -e 256M, ranks: 2, gpus: 2, optional: any-host}
