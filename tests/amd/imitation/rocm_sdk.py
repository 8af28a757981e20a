"""The imitation's `rocm-sdk` command. It has `init` and `path --root`."""

from __future__ import annotations

import json
import os
import sys
import tarfile
from pathlib import Path

SITE_PACKAGES = Path(__file__).parent.parent
DEVEL = SITE_PACKAGES / "_rocm_sdk_devel"


def expand() -> None:
    """Unpacks the development files. Their links into the other wheels become hard links, as AMD's do."""
    packed = SITE_PACKAGES / "rocm_sdk_devel/_devel.tar"
    if not packed.exists():
        return
    with tarfile.open(packed) as archive:
        for member in archive:
            path = SITE_PACKAGES / member.name
            if member.issym() and member.linkname.startswith("../"):
                os.link((path.parent / member.linkname).resolve(), path)
            else:
                archive.extract(member, SITE_PACKAGES, filter="fully_trusted")
    for manifest in SITE_PACKAGES.glob("_rocm_sdk_libraries/.devel_links/*.json"):
        for link in json.loads(manifest.read_text())["links"]:
            path = DEVEL / link["relpath"]
            path.parent.mkdir(exist_ok=True)
            os.link(path.parent / link["target"], path)
    packed.unlink()


def main() -> None:
    if sys.argv[1:] not in (["init"], ["path", "--root"]):
        raise SystemExit("usage: rocm-sdk init | rocm-sdk path --root")
    expand()
    print(DEVEL)
