# ROCm 7 and its RCCL from Debian experimental, with UCX, the verbs libraries and an Open MPI that is
# compiled with ROCm support. It suits MI200 and MI300. No compiler ships.
# Its RCCL has code for MI350 (gfx950), but refuses that GPU: Debian's build lacks HIP_HOST_UNCACHED_MEMORY.
#
# Experimental drops old versions. To build the same image later, keep the lock and a --cache-to.
schema: 1
name: rocm7
extends: common/forky.yaml
layers:
  toolchain:
    use: ../images/rocm-toolchain.yaml
    needs: [runtime]
    packages:
      - libamdhip64-dev librccl-dev libucx-dev libibverbs-dev
      - ccache g++ make perl python3 pkgconf zlib1g-dev libzstd-dev libevent-dev libhwloc-dev
  openmpi:
    use: ../images/openmpi.yaml
    with:
      # Open MPI 5.0.7 calls a function that HIP 7 does not declare where it looks, and has one that GCC 16
      # would inline into itself.
      configure_flags: >-
        --with-ucx CFLAGS='-Wno-error=implicit-function-declaration -fno-speculatively-call-stored-functions'
    # Open MPI 5. The base's own source package is a prerelease of 6.
    repositories: [{suite: trixie}]
    sources:
      openmpi: {debian: openmpi/trixie}
    build_needs: [toolchain]
    run_needs: [runtime]
  collbench:
    use: ../images/collbench.yaml
    needs: [openmpi]
    build_needs: [toolchain]
  tracer:
    use: ../images/tracer.yaml
    needs: [openmpi]
    build_needs: [toolchain]
  emulator:
    use: ../images/emulator.yaml
    needs: [runtime]
    build_needs: [toolchain]
    build_packages: [librocm-smi-dev]
image:
  layers: [collbench, tracer, emulator]
  exclude: ["/opt/*/share/doc", "/opt/*/share/man"]
bench:
  bins: [collbench]
  args: --backend rccl -b 1K -e 1G -f 4
  emulated_args: -e 1M -n 1 -w 0
  judge: rccl-tests
  expect:
    libraries: {libmpi.so: openmpi, librccl.so: runtime}
  suites:
    - {name: all-reduce-2, args: all_reduce, ranks: 2, gpus: 2}
    - {name: reduce-scatter-2, args: reduce_scatter, ranks: 2, gpus: 2}
    - {name: all-gather-2, args: all_gather, ranks: 2, gpus: 2}
    - {name: broadcast-2, args: broadcast, ranks: 2, gpus: 2}
    - {name: alltoall-2, args: alltoall, ranks: 2, gpus: 2}
    - {name: sendrecv-2, args: sendrecv, ranks: 2, gpus: 2}
    - {name: all-reduce-3, args: all_reduce, ranks: 3, gpus: 3, optional: true}
    - {name: reduce-scatter-3, args: reduce_scatter, ranks: 3, gpus: 3, optional: true}
    - {name: all-gather-3, args: all_gather, ranks: 3, gpus: 3, optional: true}
    - {name: broadcast-3, args: broadcast, ranks: 3, gpus: 3, optional: true}
    - {name: alltoall-3, args: alltoall, ranks: 3, gpus: 3, optional: true}
    - {name: sendrecv-3, args: sendrecv, ranks: 3, gpus: 3, optional: true}
    - {name: all-reduce-8, args: all_reduce, ranks: 8, gpus: 8, optional: true}
    - {name: reduce-scatter-8, args: reduce_scatter, ranks: 8, gpus: 8, optional: true}
    - {name: all-gather-8, args: all_gather, ranks: 8, gpus: 8, optional: true}
    - {name: broadcast-8, args: broadcast, ranks: 8, gpus: 8, optional: true}
    - {name: alltoall-8, args: alltoall, ranks: 8, gpus: 8, optional: true}
    - {name: sendrecv-8, args: sendrecv, ranks: 8, gpus: 8, optional: true}
    - name: unit-tests
      command: [rccl-UnitTests]
      launcher: none
      gpus: 2
      timeout: 2h
      judge: gtest
      expect:
        libraries: {librccl.so: runtime}
      env: {UT_MIN_GPUS: "2"}
      # The emulator lacks graphs, and the other tests add little for their time.
      emulated_args: --gtest_filter=*.OutOfPlace:*.InPlace:SendRecv.SinglePairs:GroupCall.Identical:NonBlocking.*
