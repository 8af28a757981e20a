"""Makes a site that imitates one of AMD's channels, from Debian's ROCm.

usage: imitate.py DEBIAN PARTS SITE

DEBIAN has Debian's packages unpacked. PARTS is a new folder. SITE has only setuptools, in the pip index.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path

import apt_repository
import pip_index
from parts import lay_out, write

# The version that the files claim. The binaries are of ROCm 7.2 all the same.
RELEASE = "10.0.0"
# Other names of the release's tarball. The greatest is not the last as text.
NIGHTLIES = ["10.2.0a20261007", "10.10.0a20261008", "7.14.0a20260707"]
# The debs and wheels have only the targets that the tests run.
PACKAGED_TARGETS = ["gfx942", "gfx950"]


def publish_tarballs(parts: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    release = folder / f"therock-dist-linux-multiarch-{RELEASE}.tar.gz"
    command = ["tar", "-cf", str(release), "--use-compress-program=pigz -1n", "--sort=name", "--owner=0", "--group=0"]
    for part in sorted(parts.iterdir()):
        command += ["-C", str(part), "."]
    subprocess.run(command, check=True)
    for version in NIGHTLIES:
        os.link(release, folder / release.name.replace(RELEASE, version))
    files = json.dumps([{"name": path.name} for path in sorted(folder.iterdir())])
    write(folder / "index.html", f"<!DOCTYPE html>\n<title>Tarballs</title>\n<script>const files = {files};</script>\n")


def main() -> None:
    if len(sys.argv) != 4:
        raise SystemExit(__doc__)
    debian, parts, site = (Path(argument).resolve() for argument in sys.argv[1:])
    lay_out(debian, parts, RELEASE)
    publish_tarballs(parts, site / "rocm/core/tarball")
    apt_repository.publish(parts, site / "rocm/core/packages/deb/20261007-1", RELEASE, PACKAGED_TARGETS)
    pip_index.publish(parts, site / "rocm/whl-next", RELEASE, PACKAGED_TARGETS)


if __name__ == "__main__":
    main()
