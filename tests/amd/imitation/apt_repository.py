"""Packs the parts as AMD's nightly debs are: in /opt/rocm/core-X.Y, in a repository with no signature."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from parts import write


def pack(name: str, depends: list[str], part: Path, pool: Path, version: str) -> None:
    series = ".".join(version.split(".")[:2])
    with tempfile.TemporaryDirectory(dir=pool) as folder:
        root = Path(folder)
        root.chmod(0o755)
        shutil.copytree(part, root / f"opt/rocm/core-{series}", symlinks=True, copy_function=os.link)
        control = (
            f"Package: {name}\nVersion: {version}-1\nArchitecture: amd64\nMaintainer: Nobody <nobody@example.org>\n"
            f"Depends: {', '.join(['libc6', 'libstdc++6', *depends])}\nDescription: An imitation of AMD's package\n"
        )
        write(root / "DEBIAN/control", control)
        deb = pool / f"{name}_{version}-1_amd64.deb"
        command = ["dpkg-deb", "--root-owner-group", "-Zzstd", "-z1", "--build", str(root), str(deb)]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


def write_index(repository: Path) -> None:
    def ftparchive(*arguments: str) -> str:
        command = ["apt-ftparchive", *arguments]
        return subprocess.run(command, cwd=repository, stdout=subprocess.PIPE, text=True, check=True).stdout

    write(repository / "dists/stable/main/binary-amd64/Packages", ftparchive("packages", "pool"))
    fields = ["Suite=stable", "Codename=stable", "Components=main", "Architectures=amd64"]
    options = [f"-oAPT::FTPArchive::Release::{field}" for field in fields]
    write(repository / "dists/stable/Release", ftparchive(*options, "release", "dists/stable"))


def publish(parts: Path, repository: Path, version: str, targets: list[str]) -> None:
    series = ".".join(version.split(".")[:2])
    pool = repository / "pool/main"
    pool.mkdir(parents=True)
    dependencies = {
        "sysdeps": [],
        "llvm": ["sysdeps"],
        "runtime": ["llvm"],
        "runtime-dev": ["runtime"],
        "rccl-host": ["runtime"],
        "rccl-dev": ["rccl-host"],
    }
    for part, needed in dependencies.items():
        pack(f"amdrocm-{part}{series}", [f"amdrocm-{each}{series}" for each in needed], parts / part, pool, version)
    for target in targets:
        host = f"amdrocm-rccl-host{series}"
        pack(f"amdrocm-rccl{series}-{target}", [host], parts / f"rccl-{target}", pool, version)
    write_index(repository)
