# shellcheck shell=bash disable=SC2154,SC2317 # `main` sets the variables, and `versus` calls the functions
# rocstack alone: how its time and memory grow.

# Here the peer is rocstack itself, with a tenth of the work.
# purpose: Ten times the files, layers and benches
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

# purpose: Peak memory, with large layers and many files
scenario_memory() {
  peak() {
    quietly /usr/bin/time --output peak --format %M "$rocstack" "${@:3}"
    echo "| Peak memory, $1 | $(($(<peak) * 1024 / 1000000)) MB | | | under $2 MB |"
  }
  recipe memory.yaml <<'END'
layers:
  big: {prefix: /opt/big, run: 'for n in $(seq ${{ n }}); do truncate --size 1GB $PREFIX/$n; done'}
END
  quietly "$rocstack" build memory.yaml
  and_forget peak 'a 2 GB layer, built and loaded' 100 build memory.yaml --set n=2
  # Loading this one would take three times its size in disk.
  and_forget peak 'a 20 GB layer, built and pushed' 100 push memory.yaml "$registry/big" --compression zstd --set n=20
  natively quietly "$rocstack" build memory.yaml
  natively and_forget peak 'a 20 GB layer, built natively and ready to run' 100 build memory.yaml --set n=20
  write_sources many 200000 1
  recipe many/r.yaml <<'END'
layers: {app: {prefix: /opt/app, sources: {src: {path: src}}, run: 'cp d0/f0.c $PREFIX'}}
bench: {launcher: none, suites: [{name: idle, command: "true"}]}
END
  peak '200,000 source files, built' 200 build many/r.yaml
  echo >many/src/d0/f0.c
  peak 'the same, one of them edited and run' 200 run many/r.yaml --out run
  rm -r many
}
