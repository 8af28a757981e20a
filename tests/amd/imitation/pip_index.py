"""Packs the parts as AMD's wheels are, with the source archive `rocm` that names them, in a simple index."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

from parts import files_in, host_binaries, patchelf, write

CORE, LIBRARIES, DEVEL = "_rocm_sdk_core", "_rocm_sdk_libraries", "_rocm_sdk_devel"

SETUP = """from setuptools import setup

setup(
    name="rocm",
    version={version!r},
    packages=["rocm_sdk"],
    install_requires=["rocm-sdk-core=={version}"],
    extras_require={extras!r},
    entry_points={{"console_scripts": ["rocm-sdk = rocm_sdk:main"]}},
)
"""
PYPROJECT = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'


def name_in_wheel(path: Path) -> str:
    """A wheel has no links, so a library is stored under its soname alone."""
    real = path.resolve()
    if real.is_file() and ".so" in real.name and real.parent.name == "lib":
        return patchelf(real, "--print-soname").strip() or real.name
    return real.name


def write_wheel(index: Path, project: str, version: str, files: dict[str, Path]) -> None:
    stem = f"{project.replace('-', '_')}-{version}"
    info = {
        f"{stem}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n",
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-linux_x86_64\n",
    }
    record = [f"{stem}.dist-info/RECORD,,"]

    def add(name: str, data: bytes, mode: int) -> None:
        entry = zipfile.ZipInfo(name)
        entry.external_attr = mode << 16
        wheel.writestr(entry, data)
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        record.append(f"{name},sha256={digest},{len(data)}")

    (index / project).mkdir(parents=True)
    with zipfile.ZipFile(index / project / f"{stem}-py3-none-linux_x86_64.whl", "w") as wheel:
        for name, path in files.items():
            add(name, path.read_bytes(), path.stat().st_mode)
        for name, text in info.items():
            add(name, text.encode(), 0o100644)
        wheel.writestr(zipfile.ZipInfo(f"{stem}.dist-info/RECORD"), "\n".join(record) + "\n")


def runtime_files(package: str, folders: list[Path], devel: Path) -> dict[str, Path]:
    """The files of a runtime wheel. Each of their names gets a link in `devel`."""
    files = {}
    for folder in folders:
        for path in files_in(folder):
            relative = path.relative_to(folder)
            stored = path.resolve().parent.relative_to(folder.resolve()) / name_in_wheel(path)
            files[f"{package}/{stored}"] = path.resolve()
            link = devel / relative
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(os.path.relpath(devel.parent / package / stored, link.parent))
    return files


def write_sdist(index: Path, version: str, targets: list[str], scratch: Path) -> None:
    extras = {name: [f"rocm-sdk-{name}=={version}"] for name in ["libraries", "devel"]}
    for target in targets:
        extras[f"device-{target}"] = [f"rocm-sdk-device-{target}=={version}"]
    extras["device-all"] = [f"rocm-sdk-device-{target}=={version}" for target in targets]
    source = scratch / f"rocm-{version}"
    write(source / "setup.py", SETUP.format(version=version, extras=extras))
    write(source / "pyproject.toml", PYPROJECT)
    write(source / "PKG-INFO", f"Metadata-Version: 2.1\nName: rocm\nVersion: {version}\n")
    write(source / "rocm_sdk/__init__.py", Path(__file__).with_name("rocm_sdk.py").read_text())
    (index / "rocm").mkdir()
    with tarfile.open(index / "rocm" / f"{source.name}.tar.gz", "w:gz") as archive:
        archive.add(source, source.name)


def publish(parts: Path, index: Path, version: str, targets: list[str]) -> None:
    with tempfile.TemporaryDirectory(dir=parts.parent) as folder:
        scratch = Path(folder)
        devel = scratch / DEVEL
        empty = scratch / "empty"
        empty.touch()

        core = runtime_files(CORE, [parts / part for part in ["sysdeps", "llvm", "runtime"]], devel)
        write_wheel(index, "rocm-sdk-core", version, {**core, f"{CORE}/__init__.py": empty})

        rccl = scratch / "rccl"
        shutil.copytree(parts / "rccl-host", rccl, symlinks=True)
        for library in host_binaries(rccl):
            patchelf(library, "--force-rpath", "--set-rpath", f"$ORIGIN:$ORIGIN/../../{CORE}/lib")
        libraries = runtime_files(LIBRARIES, [rccl], devel)
        write_wheel(index, "rocm-sdk-libraries", version, {**libraries, f"{LIBRARIES}/__init__.py": empty})

        for target in targets:
            name = f".kpack/rccl_lib_{target}.kpack"
            links = scratch / f"{target}.json"
            write(links, json.dumps({"links": [{"relpath": name, "target": f"../../{LIBRARIES}/{name}"}]}))
            files = {
                f"{LIBRARIES}/{name}": parts / f"rccl-{target}" / name,
                f"{LIBRARIES}/.devel_links/{target}.json": links,
            }
            write_wheel(index, f"rocm-sdk-device-{target}", version, files)

        for part in ["runtime-dev", "rccl-dev"]:
            shutil.copytree(parts / part, devel, symlinks=True, dirs_exist_ok=True)
        (devel / "__init__.py").touch()
        with tarfile.open(scratch / "_devel.tar", "w") as archive:
            archive.add(devel, DEVEL)
        files = {"rocm_sdk_devel/__init__.py": empty, "rocm_sdk_devel/_devel.tar": scratch / "_devel.tar"}
        write_wheel(index, "rocm-sdk-devel", version, files)
        write_sdist(index, version, targets, scratch)

    for project in sorted(index.iterdir()):
        write(project / "index.html", "".join(f'<a href="{file.name}">{file.name}</a>\n' for file in project.iterdir()))
