# shellcheck shell=bash disable=SC2154,SC2317 # `main` sets the variables, and `versus` calls the functions
# A large layer: made runnable, and published.

# Debian's ROCm libraries and compilers, copied into a prefix by a script that says when it is done.
rocm_layer() {
  [[ -z ${rocm_size-} ]] || return 0
  # shellcheck disable=SC2016 # for the build's shell
  local script='cp -a /usr/. $PREFIX; echo $N >$PREFIX/n; sync; date +BUILT=%s.%N'
  recipe rocm.yaml <<END
layers:
  toolchain: {use: images/rocm-toolchain.yaml}
  rocm: {prefix: /opt/big, build_needs: [toolchain], run: 'N=\${{ n }}; $script'}
END
  mkdir -p rocm
  cat >rocm/Dockerfile <<END
FROM bench/toolchain AS build
ARG N PREFIX=/opt/big
RUN mkdir \$PREFIX; $script
FROM bench/debian
COPY --link --from=build /opt/big /opt/big
END
  peer_base
  { cat rocm.yaml && echo 'image: {layers: [toolchain]}'; } >toolchain.yaml
  quietly "$rocstack" build toolchain.yaml --lock rocm.lock --tag bench/toolchain
  natively quietly "$rocstack" build toolchain.yaml --lock rocm.lock
  and_forget "$rocstack" build rocm.yaml --set "n=$EPOCHREALTIME" >built 2>&1
  rocm_size=$(sed -n 's/^rocm *built, \([^(]*\) (.*/\1/p' built)
}

from_built() {
  quietly "$@"
  since "$(grep -o 'BUILT=[0-9][0-9.]*' out | tail -n 1 | cut -d = -f 2)"
}

# purpose: A ROCm layer from built to runnable, beside BuildKit
scenario_runnable() {
  rocm_layer
  own() { "$rocstack" --verbose exec rocm.yaml --set "n=$EPOCHREALTIME" -- true; }
  peer() {
    build --build-arg "N=$EPOCHREALTIME" --output "type=image,name=bench/rocm,compression=$1" rocm &&
      docker run --rm bench/rocm true
  }
  ours() { and_forget from_built own; }
  gzipped() { and_forget from_built peer gzip; }
  plain() { and_forget from_built peer uncompressed; }
  in_turns "$runs" ours native gzipped plain
  speeds "A ROCm layer of $rocm_size, from built to runnable" gzipped '' 8
  speed 'The same natively, with BuildKit told not to compress' native plain ''
}

# purpose: A ROCm layer from built to pushed, beside BuildKit
scenario_published() {
  local kind
  rocm_layer
  weigh() { find registry -name data -type f -printf '%s\n' | sort -n | tail -n 1 >"$1.size"; }
  own() { "$rocstack" --verbose push rocm.yaml "$registry/ours" --compression "$kind" --set "n=$EPOCHREALTIME" && weigh ours; }
  peer() {
    # This engine cannot push an image whose times it has rewritten, so skopeo copies its blobs.
    build --build-arg "N=$EPOCHREALTIME" --build-arg SOURCE_DATE_EPOCH=0 rocm \
      --output "type=oci,dest=layout,tar=false,rewrite-timestamp=true,compression=$kind" &&
      skopeo copy --preserve-digests --dest-tls-verify=false oci:layout "docker://$registry/theirs" && weigh theirs
  }
  ours() { and_forget from_built own; }
  theirs() { and_forget from_built peer; }
  for kind in gzip zstd; do
    versus "The same, reproducible and in a registry, $kind" "$runs" '' 4
    row "Its size, $kind" '%d MB' "$(<ours.size) / 1e6" "$(<theirs.size) / 1e6" "$(<ours.size) / $(<theirs.size)" 'at most 1.1'
  done
}
