#!/bin/bash
# Takes the place of enter.sh when a container is started again after its build. It prints an archive of the prefix,
# or else of the files that are listed in `wanted`.
options=(
  --create --file=- --directory=/ --blocking-factor=512 --format=posix --numeric-owner
  --xattrs --xattrs-include=security.capability --no-unquote
)
if [[ -n ${PREFIX-} ]]; then
  options+=(--sort=name -- "${PREFIX#/}")
else
  options+=(--hard-dereference --no-recursion --null --files-from=/tmp/.rocstack/wanted)
fi
# Nothing of the recipe's may change what tar does: no variable, no wrapper script and no preloaded library.
tar=$(PATH=/usr/bin:/bin type -P tar) || exit
read -r -n 4 magic <"$tar"
[[ $magic == $'\x7fELF' && ! -s /etc/ld.so.preload ]] || exit
exec -c "$tar" "${options[@]}"
