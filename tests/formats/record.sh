#!/usr/bin/env bash
# Records one of everything that a user can store, as a release writes it. tests/e2e/formats.rs opens
# every recording, so add one whenever a format's version is raised, and never replace one.
#
# usage: record.sh ROCSTACK ARCHIVE
set -euo pipefail
rocstack=$(realpath "$1")
archive=$(realpath "$2")
cd "$(mktemp -d)"
export ROCSTACK_HOME=$PWD/store

mkdir -p root/tmp host
tar -C root --owner=0 --group=0 -cf base.tar tmp
# The base has no programs, so that all this stays small. The bench fails for that reason.
cat >r.yaml <<'END'
base: {rootfs: base.tar}
layers: {a: {prefix: /opt/a, env: {A: b}}}
bench: {ranks: 2, timeout: 9s, stall: 8s, sweep: {V: [1, 2]}, suites: [{name: s, bins: [absent], gpus: 0}]}
END
"$rocstack" run r.yaml --host-root host --cache-to cache --env B=flag --out out || (($? == 1))
printf 'extends: r.yaml\nmatrix: {x: [1, 2]}\n' >matrix.yaml
"$rocstack" run matrix.yaml --host-root host --out matrix || (($? == 1))
"$rocstack" export r.yaml --oci image.tar
cp -a store kept
"$rocstack" gc --max-size 0
rm -r store && mv kept store

cat >locked.yaml <<'END'
base: {debian: trixie}
layers: {a: {packages: [make], sources: {s: {debian: rccl}}, run: "true"}}
END
ROCSTACK_HOME=$PWD/other "$rocstack" lock locked.yaml
ROCSTACK_HOME=$PWD/other "$rocstack" gc --max-size 0

tar --owner=0 --group=0 -czf "$archive" base.tar r.yaml locked.yaml locked.lock store cache image.tar out/report.json out/replay.tar.gz \
  matrix/report.json
rm -r "$PWD"
