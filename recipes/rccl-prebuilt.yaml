# AMD's own RCCL and rccl-tests, from its tarball with tests. Nothing is compiled, so a new release or nightly is ready
# as soon as it has been downloaded. AMD builds rccl-tests without MPI: one process drives all GPUs of one host.
# For several hosts, use rccl.yaml. docs/reference/tested.md says what has been run.
schema: 1
name: rccl-prebuilt
params:
  # For the nightlies, https://nightly.repo.amd.com/rocm/core/tarball/.
  rocm_channel: https://stable.repo.amd.com/rocm/core/tarball/
  rocm_version: {list: "${{ rocm_channel }}", match: 'linux-${{ rocm_family }}-tests-(\d[^"/<>]*?)\.tar\.gz'}
  # For other GPUs, set these two together: a family such as gfx950-dcgpu or multiarch, and the targets to ship.
  rocm_family: gfx94X-dcgpu
  gpu_targets: gfx942
  gpus: 8
base:
  image: ubuntu:24.04
layers:
  runtime:
    # python3 is for amd-smi.
    packages: [libatomic1 libdw1t64 libelf1t64 libnuma1 libunwind8 python3]
  rocm:
    use: ../images/rocm-tarball.yaml
    with:
      url: ${{ rocm_channel }}therock-dist-linux-${{ rocm_family }}-tests-${{ rocm_version }}.tar.gz
    run_needs: [runtime]
image:
  history: true
bench:
  launcher: none
  args: -b 8 -e 1G -f 2 -g ${{ gpus }}
  debug_env:
    NCCL_DEBUG: INFO
  expect:
    libraries: {librccl.so: rocm}
  suites:
    - {name: collectives, bins: [all_reduce_perf, all_gather_perf, reduce_scatter_perf]}
    - {name: others, bins: [alltoall_perf, broadcast_perf, reduce_perf, sendrecv_perf]}
