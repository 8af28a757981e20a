# shellcheck shell=bash disable=SC2154,SC2317 # `main` sets the variables, and `versus` calls the functions
# A new runner: an empty store and engine, and a registry cache that has all of the ROCm 7 stack.

# purpose: A new runner with a registry cache, beside BuildKit
scenario_runner() {
  local stack=$registry/bench/stack cache=type=registry,ref=$registry/bench/cache
  local bench=(mpirun -np 2 collbench all_reduce --backend mpi -b 1K -e 4M -f 4)
  cp recipes/rocm7.yaml recipes/runner.yaml
  shorten_rocm7 recipes/runner.yaml
  echo '    - {name: first, args: all_reduce --backend mpi -e 4M, ranks: 2, gpus: 0}' >>recipes/runner.yaml
  natively quietly "$rocstack" push recipes/runner.yaml "$stack" --compression zstd --cache-to "$registry/cache"

  # With every step cached, it does not count what the steps were. So BuildKit's copy the same files.
  mkdir -p runner
  {
    printf 'FROM scratch\nCOPY --link --from=%s / /\n' "$stack"
    skopeo inspect --tls-verify=false "docker://$stack" | jq -r '.Env[] | "ENV " + .'
  } >runner/Dockerfile
  peer_build() { quietly build --output type=image,name=bench/runner,compression=zstd "$@" runner; }
  peer_build --cache-to "$cache,compression=zstd"

  as_new() { ROCSTACK_RUNTIME=docker ROCSTACK_HOME=$hosts/store on_both forget_ours && forget_theirs && sync && until_line '^# *nThread' "$@"; }
  peer_run() {
    docker run --rm --init --shm-size 16g --env OMPI_ALLOW_RUN_AS_ROOT=1 --env OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
      --env PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe "$1" "${bench[@]}"
  }
  peer() { peer_build --cache-from "$cache" && peer_run bench/runner; }
  ours() { as_new "$rocstack" run recipes/runner.yaml --locked --cache "$registry/cache" --suite first --out run; }
  theirs() { as_new peer; }
  pulled() { as_new peer_run "$stack"; }
  in_turns "$runs" ours native theirs pulled
  speeds "A new runner, from a registry cache to the ROCm 7 bench's first line" theirs 0.85 1.5
  speed 'Its floor: docker run of the published image' pulled theirs ''
  forget_theirs
}

# BuildKit's cache mounts do not travel, so its runner compiles all of the project again.
# purpose: One file of Abseil edited, on a new runner with a registry cache, beside BuildKit with ccache
scenario_ccache() {
  local cache=type=registry,ref=$registry/bench/ccache tools='ccache cmake g++ make'
  # shellcheck disable=SC2016 # for the build
  local script='cd /build && cmake /src/abseil -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX=/opt/abseil && make -j$JOBS install'
  mkdir -p ccache/abseil
  recipe ccache/r.yaml <<END
layers:
  abseil: {prefix: /opt/abseil, ccache: true, sources: {abseil: {debian: abseil}}, build_packages: [$tools], run: '$script'}
END
  natively "$rocstack" --quiet exec ccache/r.yaml --layer abseil -- tar --create . | tar --extract --directory ccache/abseil
  cat >ccache/Dockerfile <<END
FROM $registry/bench/debian AS build
RUN apt-get update && apt-get install --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io $tools
ENV PATH=/usr/lib/ccache:\$PATH CCACHE_DIR=/ccache JOBS=$(nproc)
RUN --mount=source=abseil,target=/src/abseil --mount=type=cache,target=/ccache mkdir /build && $script
FROM $registry/bench/debian
COPY --link --from=build /opt/abseil /opt/abseil
END
  peer_base
  docker tag bench/debian "$registry/bench/debian"
  quietly docker push "$registry/bench/debian"
  local flags=(ccache/r.yaml --source abseil=ccache/abseil --cache "$registry/objects" --cache-to "$registry/objects")
  as_new() {
    ROCSTACK_RUNTIME=docker ROCSTACK_HOME=$hosts/store on_both forget_ours
    forget_theirs
    echo "extern const char edit${EPOCHREALTIME/./}[] = \"\";" >>ccache/abseil/absl/time/clock.cc
    sync
    timed "$@"
  }
  ours() { as_new "$rocstack" build "${flags[@]}"; }
  theirs() { as_new build --tag bench/abseil --cache-from "$cache" --cache-to "$cache,mode=max,compression=zstd" ccache; }
  quietly "$rocstack" lock ccache/r.yaml
  in_turns 1 native
  # The compile is never of use to a later runner, so the peer's cache needs only the compilers.
  head -n 2 ccache/Dockerfile | quietly build --file - --cache-to "$cache,mode=max,compression=zstd" ccache
  versus 'One file of Abseil edited, on a new runner' "$runs" '' ''
  forget_theirs
}
