#!/usr/bin/env bash
# Stands in for RCCL's run-device-api-ci.sh: the same variables, turned into rocstack's flags.
# Further arguments go to `rocstack run`, such as: --source rccl=. --source rccl-tests=.
set -euo pipefail

recipe=${ROCSTACK_RECIPE:-$(dirname "${BASH_SOURCE[0]}")/rccl.yaml}
# As in RCCL's script, a suite that cannot run is a failure.
flags=(--strict --ranks "${NP:-8}" --timeout "${BENCH_TIMEOUT:-600s}" --kill-after "${BENCH_KILL_AFTER:-30s}")

[[ -z ${CONFIG-} ]] || flags+=(--matrix "$CONFIG")
[[ -z ${BENCH_ARGS-} ]] || flags+=(--args "$BENCH_ARGS")
[[ -z ${RCCL_BUILD_JOBS-} ]] || flags+=(--jobs "$RCCL_BUILD_JOBS")
[[ -z ${MPI_HOME_OVERRIDE-} ]] || flags+=(--prebuilt "openmpi=$MPI_HOME_OVERRIDE")
[[ -z ${RCCL_DEVICE_API_CACHE-} ]] || export ROCSTACK_HOME=$RCCL_DEVICE_API_CACHE/rocstack

# As in RCCL's script, any value turns this on, even 0.
if [[ -n ${RCCL_CI_DEBUG-} ]]; then
  flags+=(--debug --out "${RCCL_CI_DEBUG_DIR:-${SLURM_SUBMIT_DIR:-$PWD}/nccl-debug}")
fi

[[ -z ${ROCM_AMDGPU_FAMILY-} ]] || flags+=(--set "rocm_family=$ROCM_AMDGPU_FAMILY")
if [[ -n ${RCCL_AMDGPU_TARGETS-} ]]; then
  flags+=(--set "gpu_targets=$RCCL_AMDGPU_TARGETS" --set "rocm_targets=$RCCL_AMDGPU_TARGETS")
fi
[[ -z ${ROCM_RELEASE-} ]] || flags+=(--set "rocm_version=$ROCM_RELEASE")
# A nightly's version ends with "a" and its date.
if [[ ${ROCM_RELEASE-} =~ a[0-9]{8}$|^latest$ ]]; then
  flags+=(--set rocm_channel=https://nightly.repo.amd.com/rocm/core/tarball/)
fi

# The recipe's checksum is that of its own version. Any other is pinned when it is first downloaded.
if [[ -n ${OMPI_VERSION-} && $OMPI_VERSION != 5.0.9 ]]; then
  flags+=(--set "ompi_version=$OMPI_VERSION" --set "ompi_series=${OMPI_VERSION%.*}" --set ompi_sha256=)
fi

exec "${ROCSTACK:-rocstack}" run "$recipe" "${flags[@]}" "$@"
