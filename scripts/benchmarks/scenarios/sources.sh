# shellcheck shell=bash disable=SC2154,SC2317 # `main` sets the variables, and `versus` calls the functions
# Many source files: one of them edited, and none.

# A working tree of 80 MB stands in for a pinned source, and both tools keep make's objects.
# purpose: One line edited in a source of 80 MB, beside BuildKit
scenario_big_edit() {
  local flags=(big/r.yaml --source "app=$PWD/big/tree" --incremental) before
  mkdir -p big/tree/d{0..49}
  head --bytes 60MB /dev/urandom | base64 | awk '{ if (NR % 260 == 1) { close(file); file = "big/tree/d" NR % 49 "/f" NR ".h" } print >file }'
  printf '#include <stdio.h>\nint main(void) { puts("first line"); }\n' >big/tree/main.c
  # shellcheck disable=SC2016 # for make
  printf '$(BUILD)/app: main.c\n\t$(CC) -O2 $< -o $@\n' >big/tree/Makefile
  tar --create --file big/app.tar --directory big tree
  recipe big/r.yaml <<END
layers:
  app:
    prefix: /opt/app
    sources: {app: {url: "file://$PWD/big/app.tar"}}
    build_packages: [gcc, libc6-dev, make]
    run: make && cp \$BUILD/app \$PREFIX
bench: {launcher: none, suites: [{name: app, command: /opt/app/app}]}
END
  cat >big/Dockerfile <<'END'
FROM bench/debian AS build
RUN apt-get update && apt-get install --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io gcc libc6-dev make
RUN --mount=target=/src --mount=type=cache,target=/build make -C /src BUILD=/build && mkdir /opt/app && cp /build/app /opt/app
FROM bench/debian
COPY --link --from=build /opt/app /opt/app
END
  edit() { echo "const char edit${EPOCHREALTIME/./}[] = \"$EPOCHREALTIME\";" >>big/tree/main.c; }
  peer() {
    quietly build --file big/Dockerfile --output type=image,name=bench/big,compression=uncompressed big/tree &&
      docker run --rm --init bench/big /opt/app/app
  }
  ours() { edit && until_line '^first line' "$rocstack" run "${flags[@]}" --out run; }
  theirs() { edit && until_line '^first line' peer; }
  whole_run() { edit && timed "$rocstack" run "${flags[@]}" --out run; }
  whole_exec() { edit && timed "$rocstack" exec "${flags[@]}" -- /opt/app/app; }
  growth() {
    before=$(du --summarize --bytes store | cut -f 1)
    whole_run >/dev/null
    echo $(($(du --summarize --bytes store | cut -f 1) - before))
  }
  peer_base
  quietly "$rocstack" lock big/r.yaml
  in_turns 1 ours native theirs
  in_turns $((5 * runs)) ours native theirs whole_run whole_exec growth
  speeds 'One line edited in a source of 80 MB, to the first line' theirs '' 2
  cost 'The whole of that run, beside exec' whole_run whole_exec 'at most 1.3'
  echo "| What such an edit adds to the store | $(awk "BEGIN { printf \"%.2f\", $(sort -n growth.times | tail -n 1) / 1e6 }") MB | | | at most 1 MB |"
}

# hyperfine starts no shell, which would count for much here.
brief() { quietly hyperfine --shell none --warmup 2 --runs 5 --export-json brief.json "$*" && jq '.results[0].median' brief.json; }

# purpose: A build with nothing changed, beside BuildKit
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
  ours() { brief "$rocstack" build unchanged/r.yaml; }
  theirs() { brief "$buildx" build --progress plain --network host --tag bench/app unchanged; }
  floor() {
    local call
    call=$(for _ in {1..5}; do
      curl --silent --fail --output /dev/null --write-out '%{time_total}\n' --unix-socket "${DOCKER_HOST#unix://}" \
        "http://engine/images/$image/json"
    done | median)
    awk "BEGIN { print $call + $(brief "$rocstack" --version) }"
  }
  local image
  image=$("$rocstack" --quiet build unchanged/r.yaml)
  in_turns $((3 * runs)) ours native theirs floor
  speeds 'Nothing changed, 2,000 source files' theirs 10 10
  cost 'The same on Docker, beside one process and one engine call' ours floor 'at most 1.3'
}

# purpose: Nothing changed in four layers that share a source on an image base, beside BuildKit
scenario_shared() {
  local n base=$registry/bench/base
  write_sources shared 2000 100
  peer_base
  docker tag bench/debian "$base"
  quietly docker push "$base"
  printf 'base: {image: "%s"}\nimage: {layers: [l1, l2, l3, l4]}\nlayers:\n' "$base" >shared/r.yaml
  for n in 1 2 3 4; do
    echo "  l$n: {prefix: /opt/l$n, sources: {src: {path: src}}, run: 'cp -r d$n \$PREFIX'}" >>shared/r.yaml
    printf 'FROM bench/debian AS l%s\nRUN --mount=source=src,target=/src cp -r /src/d%s /opt/l%s\n' $n $n $n
  done >shared/Dockerfile
  echo 'FROM bench/debian' >>shared/Dockerfile
  for n in 1 2 3 4; do echo "COPY --link --from=l$n /opt/l$n /opt/l$n"; done >>shared/Dockerfile
  ours() { brief "$rocstack" build shared/r.yaml; }
  theirs() { brief "$buildx" build --progress plain --network host --tag bench/shared shared; }
  versus 'Nothing changed, four layers that share a source on an image base' $((3 * runs)) 10 10
  docker rmi "$base" >/dev/null
}
