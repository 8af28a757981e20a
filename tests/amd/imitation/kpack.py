"""Moves a binary's device code into .kpack archives, one for each gfx target, as AMD's builds do.

usage: kpack.py BINARY FOLDER GROUP SCHEME

The archives are FOLDER/GROUP_TARGET.kpack. SCHEME is none or zstd-per-kernel. The binary is changed in place.
"""

from __future__ import annotations

import os
import struct
import subprocess
import sys
from pathlib import Path

import msgpack  # type: ignore[import-not-found]
from elf import Elf

PLAIN = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED = b"CCOB"
WRAPPER_SIZE = 24
DATA_OFFSET = 64


def zstd(data: bytes, *flags: str) -> bytes:
    return subprocess.run(["zstd", "-qc", *flags], input=data, stdout=subprocess.PIPE, check=True).stdout


def entries_of(bundle: memoryview) -> tuple[dict[str, memoryview], int]:
    """The code objects of a plain bundle by target, and where the bundle ends."""
    (count,) = struct.unpack_from("<Q", bundle, len(PLAIN))
    place = len(PLAIN) + 8
    code_objects = {}
    end = 0
    for _ in range(count):
        offset, size, name_size = struct.unpack_from("<QQQ", bundle, place)
        name = bytes(bundle[place + 24 : place + 24 + name_size]).decode()
        place += 24 + name_size
        end = max(end, offset + size)
        if not name.startswith("host-"):
            code_objects[name.split("--")[1]] = bundle[offset : offset + size]
    return code_objects, end


def bundles_in(section: bytes) -> list[dict[str, memoryview]]:
    """Zeros lie between the bundles."""
    bundles = []
    start = 0
    while start < len(section):
        if section.startswith(COMPRESSED + b"\x03\x00\x01\x00", start):
            (size,) = struct.unpack_from("<Q", section, start + 8)
            code_objects, _ = entries_of(memoryview(zstd(section[start + 32 : start + size], "-d", "--long=31")))
        elif section.startswith(PLAIN, start):
            code_objects, size = entries_of(memoryview(section)[start:])
        else:
            raise SystemExit(f"no known bundle starts at byte {start} of .hip_fatbin")
        bundles.append(code_objects)
        start += size
        while start < len(section) and section[start] == 0:
            start += 1
    return bundles


def write_archive(path: Path, group: str, target: str, scheme: str, code_objects: dict[str, memoryview]) -> None:
    contents: dict[str, object] = {
        "format_version": 1,
        "group_name": group,
        "gfx_arch_family": target,
        "gfx_arches": [target],
        "compression_scheme": scheme,
        "toc": {
            key: {target: {"type": "hsaco", "ordinal": ordinal, "original_size": len(code)}}
            for ordinal, (key, code) in enumerate(code_objects.items())
        },
    }
    data = bytearray()
    if scheme == "none":
        blobs = []
        for code in code_objects.values():
            blobs.append({"offset": DATA_OFFSET + len(data), "size": len(code)})
            data += code
        contents["blobs"] = blobs
    else:
        data += struct.pack("<I", len(code_objects))
        for code in code_objects.values():
            frame = zstd(bytes(code), f"--stream-size={len(code)}")
            data += struct.pack("<I", len(frame)) + frame
        contents.update(zstd_offset=DATA_OFFSET, zstd_size=len(data))
    header = struct.pack("<4sIQ", b"KPAK", 1, DATA_OFFSET + len(data)).ljust(DATA_OFFSET, b"\0")
    path.write_bytes(header + data + msgpack.packb(contents))


def convert(binary: Path, folder: Path, group: str, scheme: str, kernel_name: str) -> list[str]:
    """Returns the targets."""
    elf = Elf(binary.read_bytes())
    fatbin = elf.section(".hip_fatbin")
    bundles = bundles_in(bytes(elf.data[fatbin.offset : fatbin.offset + fatbin.size]))
    targets = sorted({target for bundle in bundles for target in bundle})
    folder.mkdir(parents=True, exist_ok=True)
    for target in targets:
        by_key = {f"{kernel_name}#{index}": bundle[target] for index, bundle in enumerate(bundles) if target in bundle}
        write_archive(folder / f"{group}_{target}.kpack", group, target, scheme, by_key)

    wrappers = elf.section(".hipFatBinSegment")
    for index in range(wrappers.size // WRAPPER_SIZE):
        start = index * WRAPPER_SIZE
        struct.pack_into("<4sIQQ", elf.data, wrappers.offset + start, b"HIPK", 1, fatbin.address, index)
        elf.relocate(wrappers.address + start + 8, fatbin.address)
    search_path = f"{os.path.relpath(folder, binary.parent)}/{group}_@GFXARCH@.kpack"
    reference = msgpack.packb({"kpack_search_paths": [search_path], "kernel_name": kernel_name})
    elf.hollow_out(fatbin, ".rocm_kpack_ref", reference)
    binary.write_bytes(elf.to_bytes())
    return targets


if __name__ == "__main__":
    if len(sys.argv) != 5:
        raise SystemExit(__doc__)
    program = Path(sys.argv[1])
    convert(program, Path(sys.argv[2]), sys.argv[3], sys.argv[4], f"stage/bin/{program.name}")
