# shellcheck shell=bash disable=SC2154,SC2317 # `main` sets the variables, and `versus` calls the functions
# What the scenarios share. Most define `ours` and `theirs`, which print the seconds that one run took.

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

# Runs these functions in turns, and keeps what they print for `typical`.
# usage: in_turns RUNS FUNCTION...
in_turns() {
  local n each
  for each in "${@:2}"; do : >"$each.times"; done
  for ((n = 1; n <= $1; n++)); do
    for each in "${@:2}"; do
      sync
      "$each" >>"$each.times"
    done
  done
}

typical() { median <"$1.times"; }

# usage: speed SCENARIO OURS THEIRS TARGET. The ratio is how many times as fast the first is.
speed() { row "$1" '%.3f s' "$(typical "$2")" "$(typical "$3")" "$(typical "$3") / $(typical "$2")" "$4"; }

# usage: cost SCENARIO OURS THEIRS TARGET. The ratio is how many times as long the first takes.
cost() { row "$1" '%.3f s' "$(typical "$2")" "$(typical "$3")" "$(typical "$2") / $(typical "$3")" "$4"; }

# Runs a command on the native runtime, which has a store of its own.
natively() { ROCSTACK_RUNTIME=native ROCSTACK_HOME=$hosts/native "$@"; }
on_both() { "$@" && natively "$@"; }
native() { natively ours; }

# usage: speeds SCENARIO THEIRS TARGET_ON_DOCKER TARGET_NATIVELY
speeds() {
  speed "$1: Docker" ours "$2" "$3"
  speed "$1: native" native "$2" "$4"
}

# usage: versus SCENARIO RUNS TARGET_ON_DOCKER TARGET_NATIVELY
versus() {
  in_turns "$2" ours native theirs
  speeds "$1" theirs "$3" "$4"
}

# usage: until_line PATTERN COMMAND... Prints the seconds until that line, and fails unless the command succeeds.
until_line() {
  local start=$EPOCHREALTIME
  "${@:2}" 2>out | { grep -q "$1" && since "$start" && cat >/dev/null; } ||
    { tail -n 30 out >&2 && fail "this failed: ${*:2}"; }
}

forget_ours() {
  quietly "$rocstack" gc --max-size 0
  rm -rf "$ROCSTACK_HOME"
}

forget_theirs() {
  docker images --format '{{.Repository}}:{{.Tag}}' | grep 'bench/' | xargs -r docker rmi --force >/dev/null || true
  quietly "$buildx" prune --all --force
}

# Runs a command, and then removes the blobs, images and build cache that it added.
and_forget() {
  holdings() {
    find "$ROCSTACK_HOME" -regex '.*/\(sha256\|layers-[^/]*\)/[0-9a-f]*' -prune -print
    docker images --format '{{.Repository}}:{{.Tag}}'
  }
  holdings | sort >held
  "$@"
  holdings | sort | comm -13 held - >added
  grep '^/' added | xargs -r rm -r || true
  grep -v '^/' added | xargs -r docker rmi >/dev/null || true
  quietly "$buildx" prune --force
  rm -rf registry/docker layout
}

peer_base() {
  [[ -z $(docker images --quiet bench/debian) ]] || return 0
  DPKG_FORCE=security-mac,downgrade,unsafe-io bootstrap --variant=minbase trixie | docker import - bench/debian >/dev/null
}

# usage: recipe FILE, with all that follows the base on standard input
recipe() { { printf 'schema: 1\nparams: {n: 0}\nbase: {debian: trixie}\n' && cat; } >"$1"; }

# usage: write_sources FOLDER FILES LINES
write_sources() {
  mkdir -p "$1"/src/d{0..49}
  awk -v to="$1/src" -v count="$2" -v lines="$3" 'BEGIN {
    for (n = 0; n < count; n++) {
      file = to "/d" n % 50 "/f" n ".c"
      for (line = 0; line < lines; line++) print "int f" n "_" line "(void) { return " line "; }" >file
      close(file)
    }
  }'
}

# usage: sources FOLDER FILES. Also writes a recipe for them, and builds it.
sources() {
  write_sources "$1" "$2" 100
  recipe "$1/r.yaml" <<'END'
layers:
  app: {prefix: /opt/app, sources: {src: {path: src}}, run: 'cp -r . $PREFIX; echo ${{ n }} >$PREFIX/n'}
END
  on_both quietly "$rocstack" build "$1/r.yaml"
}
