# shellcheck shell=bash disable=SC2154,SC2317 # `main` sets the variables, and `versus` calls the functions
# The quickstart: built cold, edited, and launched.

peer_quickstart() {
  peer_base && build --file "$root/scripts/benchmarks/scenarios/quickstart.Dockerfile" \
    --output "type=image,name=bench/quickstart,compression=${1:-uncompressed}" images
}

peer_mpirun() { docker run --rm --init --shm-size 16g bench/quickstart mpirun "$@"; }

warm_quickstart() {
  on_both quietly "$rocstack" build recipes/quickstart.yaml
  quietly peer_quickstart
}

# purpose: A cold build of the quickstart, beside BuildKit
scenario_cold() {
  ours() { forget_ours && timed "$rocstack" build recipes/quickstart.yaml; }
  unlocked() { rm -f recipes/quickstart.lock && native; }
  gzipped() { forget_theirs && timed peer_quickstart gzip; }
  plain() { forget_theirs && timed peer_quickstart; }
  in_turns "$runs" unlocked gzipped ours native plain
  speeds 'A cold build of the quickstart, with a lock' gzipped '' 1.3
  speed 'The same natively, with no lock' unlocked gzipped ''
  speed 'The same natively, with a lock, and BuildKit told not to compress' native plain ''
}

# purpose: One source file edited, to the bench's first line, beside BuildKit
scenario_edit() {
  local bench=(-np 4 collbench all_reduce --backend mpi -b 1K -e 4M -f 4 -n 5)
  after_edit() {
    echo "const char edit[] = \"$EPOCHREALTIME\";" >images/collbench/edit.c
    until_line '^# *nThread' "$@"
  }
  peer() { quietly peer_quickstart && peer_mpirun "${bench[@]}"; }
  ours() { after_edit "$rocstack" run recipes/quickstart.yaml --suite mpi-all-reduce --out run; }
  theirs() { after_edit peer; }
  # The compiler, the one check and the bench, in a container that is already running.
  bare() {
    after_edit docker exec floor sh -ec 'mpicc -std=gnu11 -O2 -D__HIP_PLATFORM_AMD__ /src/*.c -lrccl -lamdhip64 -lm -o /bin/collbench
      mpirun -np 2 collbench all_reduce --backend mpi -b 8 -e 1K -f 4 -n 1 >/dev/null; mpirun "$@"' sh "${bench[@]}"
  }
  warm_quickstart
  peer_compiler
  quietly docker run --detach --name floor --init --shm-size 16g --volume "$PWD/images/collbench:/src" bench/compiler sleep inf
  in_turns $((5 * runs)) ours native theirs bare
  quietly docker rm --force floor
  speeds "One source file edited, to the bench's first line" theirs '' 1.15
  speed 'Its floor: gcc, the check and mpirun, with no container to start' bare theirs ''
}

peer_compiler() {
  quietly build --file "$root/scripts/benchmarks/scenarios/quickstart.Dockerfile" --target compiler \
    --output type=image,name=bench/compiler,compression=uncompressed images
}

# purpose: A bench that does nothing, beside docker run
scenario_launch() {
  warm_quickstart
  sed '/^bench:/,$d' recipes/quickstart.yaml >recipes/idle.yaml
  echo 'bench: {ranks: 2, suites: [{name: idle, command: "true"}]}' >>recipes/idle.yaml
  on_both quietly "$rocstack" build recipes/idle.yaml --lock recipes/quickstart.lock
  ours() { timed "$rocstack" run recipes/idle.yaml --lock recipes/quickstart.lock --out run; }
  theirs() { timed peer_mpirun -np 2 true; }
  versus 'A bench that does nothing, beside docker run' $((7 * runs)) '' 1.2
}
