"""Lays Debian's ROCm out as AMD's is, in one folder for each part. The parts together make one tree."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import kpack

LIB = "usr/lib/x86_64-linux-gnu"
# AMD takes these from the system, and bundles every other library.
SYSTEM_LIBRARIES = re.compile(r"ld-linux|lib(c|m|gcc_s|stdc\+\+)\.so")

# For each part: globs in Debian's tree, and the folder that they go to.
FILES = {
    "runtime": [
        (f"{LIB}/libamdhip64.so.*", "lib"),
        (f"{LIB}/libhiprtc*.so.*", "lib"),
        (f"{LIB}/libhsa-runtime64.so.*", "lib"),
        (f"{LIB}/libamd_comgr.so.*", "lib"),
        (f"{LIB}/librocm_smi64.so.*", "lib"),
        ("usr/bin/rocminfo", "bin"),
    ],
    "runtime-dev": [
        (f"{LIB}/libamdhip64.so", "lib"),
        (f"{LIB}/libhiprtc*.so", "lib"),
        (f"{LIB}/libhsa-runtime64.so", "lib"),
        (f"{LIB}/libamd_comgr.so", "lib"),
        (f"{LIB}/librocm_smi64.so", "lib"),
        ("usr/include/amd_comgr", "include"),
        ("usr/include/hip", "include"),
        ("usr/include/hsa", "include"),
        ("usr/include/rocm_smi", "include"),
        ("usr/include/libdrm", "include"),
        ("usr/share/hip", "share"),
        ("usr/bin/hipcc", "bin"),
        ("usr/bin/hipconfig", "bin"),
    ],
    "llvm": [
        ("usr/lib/llvm-*/bin", "lib/llvm"),
        ("usr/lib/llvm-*/lib/clang", "lib/llvm/lib"),
        (f"{LIB}/libLLVM.so.*", "lib/llvm/lib"),
        (f"{LIB}/libclang-*.so.*", "lib/llvm/lib"),
    ],
    "llvm-dev": [
        ("usr/lib/llvm-*/lib/*.a", "lib/llvm/lib"),
        ("usr/include/llvm-*/llvm*", "lib/llvm/include"),
        ("usr/lib/llvm-*/include/clang*", "lib/llvm/include"),
    ],
    "rccl-host": [(f"{LIB}/librccl.so.*", "lib")],
    "rccl-dev": [(f"{LIB}/librccl.so", "lib"), ("usr/include/rccl", "include")],
}

# A part, the folder in share/doc, and the Debian package whose copyright file stands for AMD's licence.
LICENCES = [
    ("runtime", "hip", "libamdhip64-7"),
    ("runtime", "rocr", "libhsa-runtime64-1"),
    ("rccl-host", "rccl", "librccl1"),
]


def copy(source: Path, destination: Path) -> None:
    """Copies a file, a link or a folder. A link that leads out of Debian's tree is left out."""
    if not source.exists() or (source.is_symlink() and os.path.isabs(os.readlink(source))):
        return
    destination.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink() and source.resolve().parent == source.parent.resolve():
        destination.symlink_to(os.readlink(source))
    elif source.is_dir():
        for entry in source.iterdir():
            copy(entry, destination / entry.name)
    else:
        shutil.copy(source, destination)


def files_in(folder: Path) -> list[Path]:
    """Files and links, in order."""
    return sorted(path for path in folder.rglob("*") if path.is_symlink() or path.is_file())


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def patchelf(binary: Path, *flags: str) -> str:
    return subprocess.run(["patchelf", *flags, binary], stdout=subprocess.PIPE, text=True, check=True).stdout


def is_elf(path: Path) -> bool:
    if path.is_symlink():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def host_binaries(part: Path) -> list[Path]:
    folders = [part / folder for folder in ["bin", "lib", "lib/llvm/bin", "lib/llvm/lib"]]
    return [path for folder in folders for path in sorted(folder.glob("*")) if path.is_file() and is_elf(path)]


def bundle_system_libraries(debian: Path, parts: Path) -> None:
    own = {path.name for path in files_in(parts)}
    pending = [binary for part in FILES for binary in host_binaries(parts / part)]
    while pending:
        for name in patchelf(pending.pop(), "--print-needed").split():
            bundled = parts / "sysdeps/lib/rocm_sysdeps/lib" / name
            if name in own or SYSTEM_LIBRARIES.match(name) or bundled.exists():
                continue
            copy((debian / LIB / name).resolve(), bundled)
            patchelf(bundled, "--set-rpath", "$ORIGIN")
            pending.append(bundled)


def set_search_paths(part: Path) -> None:
    """The compiler's programs keep Debian's, which leads to lib/llvm/lib."""
    for binary in host_binaries(part):
        if binary.parent != part / "lib/llvm/bin":
            folders = [
                os.path.relpath(part / to, binary.parent) for to in ["lib", "lib/llvm/lib", "lib/rocm_sysdeps/lib"]
            ]
            patchelf(binary, "--set-rpath", ":".join(f"$ORIGIN/{folder}" for folder in folders))


def allow_gfx950(librccl: Path) -> None:
    """Debian's RCCL refuses gfx950, for want of a build flag that only real memory needs. This jumps past the refusal."""
    data = bytearray(librccl.read_bytes())
    message = data.find(b"Build flag HIP_HOST_UNCACHED_MEMORY must be set")
    if message < 0:
        return
    # je PAST; lea FUNCTION(%rip), %rdx; lea MESSAGE(%rip), %r8
    for code in re.finditer(rb"\x74.\x48\x8d\x15.{4}\x4c\x8d\x05(.{4})", bytes(data), re.DOTALL):
        if code.end() + int.from_bytes(code[1], "little", signed=True) == message:
            data[code.start()] = 0xEB  # jmp
            librccl.write_bytes(data)
            return
    raise SystemExit(f"{librccl} refuses gfx950 by other instructions than allow_gfx950 knows")


def lay_out(debian: Path, parts: Path, version: str) -> None:
    """Beside the parts of FILES, it makes `sysdeps`, and `rccl-TARGET` for each gfx target."""
    for part, rules in FILES.items():
        for glob, folder in rules:
            sources = sorted(debian.glob(glob))
            if not sources:
                raise SystemExit(f"Debian's packages have no {glob}")
            for source in sources:
                copy(source, parts / part / folder / source.name)
    for part, name, package in LICENCES:
        copy(debian / "usr/share/doc" / package / "copyright", parts / part / "share/doc" / name / "LICENSE.txt")
    (parts / "llvm/bin").mkdir()
    (parts / "llvm/bin/amdclang++").symlink_to("../lib/llvm/bin/clang++")

    librccl = (parts / "rccl-host/lib/librccl.so.1").resolve()
    archives = parts.resolve() / "rccl-host/.kpack"
    targets = kpack.convert(
        librccl, archives, "rccl_lib", "zstd-per-kernel", f"comm-libs/rccl/stage/lib/{librccl.name}"
    )
    for target in targets:
        device = parts / f"rccl-{target}/.kpack"
        device.mkdir(parents=True)
        shutil.move(str(archives / f"rccl_lib_{target}.kpack"), device)
    archives.rmdir()
    allow_gfx950(librccl)

    bundle_system_libraries(debian, parts)
    for part in FILES:
        set_search_paths(parts / part)
    write(parts / "runtime/.info/version", f"{version}\n")
    write(parts / "runtime/share/therock/dist_info.json", json.dumps({"dist_amdgpu_targets": ";".join(targets)}))
