#!/bin/bash
# Asks apt, in a throw-away container, where things are. Standard output is for rocstack:
# "root URL" for each repository, then what `apt-get --print-uris` prints.
#
# usage: apt.sh install PACKAGE... | offer PROGRAM | source PACKAGE
# `offer` installs the package of that name only if the program is missing, and there is an apt.
set -euo pipefail
shopt -s nullglob

if [[ $1 == offer ]] && { command -v "$2" || ! command -v apt-get; } >/dev/null; then exit; fi
command -v apt-get >/dev/null || exit 96
cd /tmp/.rocstack
# This outlives the container.
kept=/tmp/.rocstack-lists
mkdir -p preferences.d $kept/lists/partial cache/archives/partial
for file in /etc/apt/preferences.d/*; do cp "$file" preferences.d/; done

apt=(
  apt-get -c "$PWD/apt.conf" -o Acquire::ForceHash=SHA256 -o APT::Sandbox::User=root
  -o Dir::Etc::SourceList="$PWD/sources.list" -o Dir::Etc::SourceParts="$PWD/sources.list.d"
  -o Dir::Etc::PreferencesParts="$PWD/preferences.d"
  -o Dir::State::Lists="$kept/lists" -o Acquire::Languages=none
  -o Dir::Cache="$PWD/cache" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache="$kept/lists.bin"
)

if [[ $1 == source ]]; then
  for file in sources.list.d/*; do
    sed -i 's/^deb /deb-src /; s/^Types:.*/Types: deb-src/' "$file"
  done
fi

# apt would parse all its lists again if these were newer than its cache.
touch --date=@0 sources.list sources.list.d sources.list.d/*

# shellcheck disable=SC2016 # apt fills this in
"${apt[@]}" indextargets --no-release-info --format 'root $(REPO_URI)'

# A job fetches the lists once for each set of sources, into a volume, so that all its layers see one state of the mirror.
wanted=$(cat /dev/null sources.list.d/* && "${apt[@]}" indextargets --no-release-info)
if [[ ! -e $kept/fetched || $(<$kept/fetched) != "$wanted" ]]; then
  rm -f $kept/fetched
  "${apt[@]}" update -q --error-on=any >&2 || exit 97
  echo "$wanted" >$kept/fetched
fi
grep -h '^Date: ' /dev/null $kept/lists/*Release || true

# apt pins by host or by the fields of a Release file, and two repositories can share them all. So each repository
# in labels/ gets a label of its own, in a copy of the lists that apt has verified.
if [[ -d labels ]]; then
  mkdir -p lists/partial none
  for file in "$kept"/lists/*_*; do ln -s "$file" lists/; done
  for source in labels/*; do
    uris=$("${apt[@]}" update --print-uris -o Dir::Etc::SourceList="$PWD/$source" -o Dir::Etc::SourceParts="$PWD/none")
    name=$(sed -n 's/^[^ ]* \([^ ]*\)InRelease .*/\1/p' <<<"$uris")
    for release in "lists/${name}InRelease" "lists/${name}Release"; do
      [[ ! -e $release ]] || sed -i -E "/^Label:/Id; /^(MD5Sum|SHA[0-9]+):/Ii Label: ${source##*/}" "$release"
    done
  done
  apt+=(-o Dir::State::Lists="$PWD/lists" -o Dir::Cache::srcpkgcache=)
fi

case $1 in
  install | offer) "${apt[@]}" install -q --yes --print-uris --no-install-recommends "${@:2}" ;;
  source) "${apt[@]}" source -q --print-uris --only-source "$2" ;;
esac
