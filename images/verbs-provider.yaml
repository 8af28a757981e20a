# A vendor's libibverbs provider, for an RDMA adapter that the distribution's ibverbs-providers does not drive, or
# not with the vendor's kernel driver. Give `sources: {provider: ...}` beside `use`: a folder or archive that has
# libNAME-rdmav34.so, or a .deb with it. It needs a layer that has libibverbs, and is tried before that one's own.
schema: 1
params:
  # Such as ionic or bnxt_re.
  name:
prefix: /opt/verbs-${{ name }}
run: |
  find /src -name '*.deb' -exec dpkg-deb --extract {} "$BUILD" ';'
  # libibverbs loads only a provider that was built for its own interface.
  verbs=$(ldconfig -p | awk '$1 == "libibverbs.so.1" && !seen++ { print $NF }')
  [[ -n $verbs ]] || { echo "no layer beneath has libibverbs" >&2 && exit 1; }
  wanted=lib${{ name }}$(grep -ao -m 1 -e '-rdmav[0-9]*\.so' "$verbs" | sort -u)
  found=$(find /src "$BUILD" -name "$wanted" -print -quit)
  [[ -n $found ]] || { echo "the source has no $wanted" >&2 && exit 1; }
  install -D -m 644 "$found" "$PREFIX/lib/$wanted"
paths:
  RDMAV_DRIVERS: ["/opt/verbs-${{ name }}/lib/lib${{ name }}"]
check:
  - "! ldd /opt/verbs-${{ name }}/lib/*.so 2>&1 | grep 'not found'"
