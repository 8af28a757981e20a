# shellcheck shell=bash disable=SC2154,SC2317 # scripts/benchmark sets the variables, and `versus` calls the functions
# Each scenario defines `ours` and `theirs`, which take the run's number and print the seconds that it took.

quietly() { "$@" >out 2>&1 || { tail -n 30 out >&2 && fail "this failed: $*"; }; }
since() { awk "BEGIN { print ${2:-$EPOCHREALTIME} - $1 }"; }
median() { sort -g | awk '{ all[NR] = $1 } END { print (all[int((NR + 1) / 2)] + all[int(NR / 2) + 1]) / 2 }'; }
build() { "$buildx" build --progress plain --network host "$@"; }

timed() {
  local start=$EPOCHREALTIME
  quietly "$@"
  since "$start"
}

# usage: row SCENARIO FORMAT A B RATIO TARGET
row() { awk -v what="$1" -v target="$6" "BEGIN { printf \"| %s | $2 | $2 | %.2f | %s |\n\", what, $3, $4, $5, target }"; }

# usage: versus SCENARIO RUNS TARGET. The ratio is how many times as fast rocstack is.
versus() {
  local n a b
  : >ours.times && : >theirs.times
  for ((n = 1; n <= $2; n++)); do
    sync && ours $n >>ours.times
    sync && theirs $n >>theirs.times
  done
  a=$(median <ours.times) b=$(median <theirs.times)
  row "$1" '%.3f s' "$a" "$b" "$b / $a" "$3"
}

# Runs a command, and then removes the blobs, images and build cache that it added.
and_forget() {
  holdings() { ls -d store/blobs/sha256/* && docker images --format '{{.Repository}}:{{.Tag}}'; }
  holdings | sort >held
  "$@"
  holdings | sort | comm -13 held - >added
  grep '^store/' added | xargs -r rm || true
  grep -v '^store/' added | xargs -r docker rmi >/dev/null || true
  quietly "$buildx" prune --force
  rm -rf registry/docker layout
}

peer_base() {
  [[ -z $(docker images --quiet bench/debian) ]] || return 0
  bootstrap --variant=minbase trixie | docker import - bench/debian >/dev/null
}

peer_quickstart() { peer_base && build --file "$root/scripts/benchmark.d/quickstart.Dockerfile" --tag bench/quickstart images; }
peer_mpirun() { docker run --rm --init --shm-size 16g bench/quickstart mpirun "$@"; }

warm_quickstart() {
  quietly "$rocstack" build recipes/quickstart.yaml
  quietly peer_quickstart
}

# usage: recipe FILE, with all that follows the base on standard input
recipe() { { printf 'schema: 1\nparams: {n: 0}\nbase: {debian: trixie}\n' && cat; } >"$1"; }

scenario_cold() {
  ours() {
    quietly "$rocstack" gc --max-size 0
    rm -rf store recipes/quickstart.lock
    timed "$rocstack" build recipes/quickstart.yaml
  }
  theirs() {
    docker images --quiet 'bench/*' | xargs -r docker rmi --force >/dev/null
    quietly "$buildx" prune --all --force
    timed peer_quickstart
  }
  versus 'A cold build of the quickstart' "$runs" 1
}

scenario_edit() {
  to_first_line() {
    local start=$EPOCHREALTIME
    echo "const char edit[] = \"$start\";" >images/collbench/edit.c
    "$@" 2>out | { grep -q '^# *nThread' && since "$start" && cat >/dev/null; }
  }
  peer() { quietly peer_quickstart && peer_mpirun -np 4 collbench all_reduce --backend mpi -b 1K -e 4M -f 4 -n 5; }
  ours() { to_first_line "$rocstack" run recipes/quickstart.yaml --suite mpi-all-reduce --out run; }
  theirs() { to_first_line peer; }
  warm_quickstart
  versus "One source file edited, to the bench's first line" $((3 * runs)) 1.5
}

scenario_launch() {
  warm_quickstart
  sed '/^bench:/,$d' recipes/quickstart.yaml >recipes/idle.yaml
  echo 'bench: {ranks: 2, suites: [{name: idle, command: "true"}]}' >>recipes/idle.yaml
  quietly "$rocstack" build recipes/idle.yaml --lock recipes/quickstart.lock
  ours() { timed "$rocstack" run recipes/idle.yaml --lock recipes/quickstart.lock --out run; }
  theirs() { timed peer_mpirun -np 2 true; }
  versus 'A bench that does nothing, beside docker run' $((7 * runs)) 0.91
}

# usage: sources FOLDER COUNT
sources() {
  mkdir -p "$1"/src/d{0..49}
  awk -v to="$1/src" -v count="$2" 'BEGIN {
    for (n = 0; n < count; n++) {
      file = to "/d" n % 50 "/f" n ".c"
      for (line = 0; line < 100; line++) print "int f" n "_" line "(void) { return " line "; }" >file
      close(file)
    }
  }'
  recipe "$1/r.yaml" <<'END'
layers:
  app: {prefix: /opt/app, sources: {src: {path: src}}, run: 'cp -r . $PREFIX; echo ${{ n }} >$PREFIX/n'}
END
  quietly "$rocstack" build "$1/r.yaml"
}

scenario_unchanged() {
  sources unchanged 2000
  cat >unchanged/Dockerfile <<'END'
FROM bench/debian AS build
RUN --mount=source=src,target=/src cp -r /src /opt/app
FROM bench/debian
COPY --link --from=build /opt/app /opt/app
END
  peer_base
  quietly build --tag bench/app unchanged
  ours() { timed "$rocstack" build unchanged/r.yaml; }
  theirs() { timed build --tag bench/app unchanged; }
  versus 'Nothing changed, 2,000 source files' $((7 * runs)) 20
}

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
  and_forget "$rocstack" build rocm.yaml --set "n=$EPOCHREALTIME" >built 2>&1
  rocm_size=$(sed -n 's/^rocm *built, \([^(]*\) (.*/\1/p' built)
}

from_built() {
  quietly "$@"
  since "$(grep -o 'BUILT=[0-9][0-9.]*' out | tail -n 1 | cut -d = -f 2)"
}

scenario_runnable() {
  rocm_layer
  own() { "$rocstack" --verbose exec rocm.yaml --set "n=$EPOCHREALTIME" -- true; }
  peer() {
    build --build-arg "N=$EPOCHREALTIME" --output "type=image,name=bench/rocm,compression=$kind" rocm &&
      docker run --rm bench/rocm true
  }
  ours() { and_forget from_built own; }
  theirs() { and_forget from_built peer; }
  kind=gzip versus "A ROCm layer of $rocm_size, from built to runnable" "$runs" 2
  kind=uncompressed versus 'The same, with BuildKit told not to compress' "$runs" ""
}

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
    versus "The same, reproducible and in a registry, $kind" "$runs" 3
    row "Its size, $kind" '%d MB' "$(<ours.size) / 1e6" "$(<theirs.size) / 1e6" "$(<ours.size) / $(<theirs.size)" 'at most 1.1'
  done
}

# Here the peer is rocstack itself, with a tenth of the work.
scenario_scale() {
  tenfold() {
    local n a b
    a=$(for ((n = 0; n < runs; n++)); do timed "$2" large; done | median)
    b=$(for ((n = 0; n < runs; n++)); do timed "$2" small; done | median)
    row "$1" '%.3f s' "$a" "$b" "$a / $b" 'at most 12'
  }
  layers() {
    local n
    echo layers:
    for ((n = 1; n <= $1; n++)); do echo "  l$n: {prefix: /opt/l$n, run: 'echo \${{ n }} >\$PREFIX/n'}"; done
    echo "image: {layers: [$(seq -s , -f l%g "$1")]}"
  }
  anew() { "$rocstack" build "$1/$file" --set "n=$EPOCHREALTIME"; }
  again() { "$rocstack" build "$1/$file"; }
  benches() { "$rocstack" run "$1/benches.yaml" --out run; }
  local file size count
  for size in small:1 large:10; do
    count=${size#*:} size=${size%:*}
    sources "$size" $((2000 * count))
    layers $((5 * count)) | recipe "$size/layers.yaml"
    echo "bench: {launcher: none, command: 'true', suites: [$(seq -s , -f '{name: s%g}' $((5 * count)))]}" | recipe "$size/benches.yaml"
    for file in layers benches; do quietly "$rocstack" build "$size/$file.yaml"; done
  done
  file=r.yaml tenfold '20,000 files beside 2,000, built' anew
  file=r.yaml tenfold '20,000 files beside 2,000, unchanged' again
  file=layers.yaml tenfold '50 layers beside 5, built' anew
  file=layers.yaml tenfold '50 layers beside 5, unchanged' again
  tenfold '50 benches beside 5' benches
}

scenario_memory() {
  peak() {
    and_forget quietly /usr/bin/time --output peak --format %M "$rocstack" "${@:2}"
    echo "| Peak memory, $1 | $(($(<peak) * 1024 / 1000000)) MB | | | under 100 MB |"
  }
  recipe memory.yaml <<'END'
layers:
  big: {prefix: /opt/big, run: 'for n in $(seq ${{ n }}); do truncate --size 1GB $PREFIX/$n; done'}
END
  quietly "$rocstack" build memory.yaml
  peak 'a 2 GB layer, built and loaded' build memory.yaml --set n=2
  # Loading this one would take three times its size in disk.
  peak 'a 20 GB layer, built and pushed' push memory.yaml "$registry/big" --compression zstd --set n=20
}
