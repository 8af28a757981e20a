#!/bin/bash
# Asks apt, in a throw-away container, where things are. Standard output is for rocstack:
# "root URL" for each repository, then what `apt-get --print-uris` prints.
#
# usage: apt.sh roots | install PACKAGE... | source PACKAGE
set -euo pipefail
shopt -s nullglob

command -v apt-get >/dev/null || exit 96
cd /tmp/.rocstack
# This outlives the container.
kept=/tmp/.rocstack-lists
mkdir -p sources.list.d preferences.d $kept/lists/partial cache/archives/partial

if [[ -s mirrors ]]; then
  # shellcheck source=/dev/null
  . /etc/os-release
  suite=${VERSION_CODENAME-}
  while read -r line; do
    if [[ $line == *@SUITE@ && ${ID-} == ubuntu ]]; then
      # An Ubuntu image has packages from all three, and each mirror has them under one URL.
      for pocket in '' -updates -security; do echo "${line%@SUITE@}$suite$pocket main universe"; done
    else
      echo "${line/@SUITE@/$suite main}"
    fi
  done <mirrors >sources.list.d/mirrors.list
else
  for file in /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources}; do
    [[ ! -f $file ]] || cp "$file" "sources.list.d/base-${file##*/}"
  done
fi
for file in /etc/apt/preferences.d/*; do cp "$file" preferences.d/; done

apt=(
  apt-get -c "$PWD/apt.conf" -o Acquire::ForceHash=SHA256 -o APT::Sandbox::User=root
  -o Dir::Etc::SourceList="$PWD/sources.list" -o Dir::Etc::SourceParts="$PWD/sources.list.d"
  -o Dir::Etc::PreferencesParts="$PWD/preferences.d"
  -o Dir::State::Lists="$kept/lists" -o Acquire::Languages=none
  -o Dir::Cache="$PWD/cache" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache="$kept/lists.bin"
)
# shellcheck disable=SC2016 # apt fills this in
roots() { "${apt[@]}" indextargets --no-release-info --format 'root $(REPO_URI)'; }

# A repository with no address is a suite of the base's first mirror.
for file in repositories/*; do
  line=$(<"$file")
  if [[ $line == 'deb @MIRROR@ '* ]]; then
    mirror=$(roots | awk '/security/ { other = $2; next } !first { first = $2 } END { print first ? first : other }')
    [[ -n $mirror ]] || { echo "the base has no mirror for the suite ${line#* * }" >&2 && exit 97; }
    line="deb $mirror ${line#* * }"
  fi
  echo "$line" >"sources.list.d/${file##*/}"
done

if [[ $1 == source ]]; then
  for file in sources.list.d/*; do
    sed -i 's/^deb /deb-src /; s/^Types:.*/Types: deb-src/' "$file"
  done
fi

# apt would parse all its lists again if these were newer than its cache.
touch --date=@0 sources.list sources.list.d sources.list.d/*

roots
[[ $1 != roots ]] || exit 0

wanted=$(cat /dev/null sources.list.d/* && "${apt[@]}" indextargets --no-release-info)
if [[ ! -e $kept/fetched || $(<$kept/fetched) != "$wanted" ]]; then
  rm -f $kept/fetched
  "${apt[@]}" update -q --error-on=any >&2 || exit 97
  echo "$wanted" >$kept/fetched
fi
grep -h '^Date: ' /dev/null $kept/lists/*Release || true
case $1 in
  install) "${apt[@]}" install -q --yes --print-uris --no-install-recommends "${@:2}" ;;
  source) "${apt[@]}" source -q --print-uris --only-source "$2" ;;
esac
