"""Gives the gfx942 entries of a program's bundles the name that a newer LLVM would.

usage: rename_entries.py PROGRAM
"""

import re
import struct
import sys
from pathlib import Path

OLD = b"hipv4-amdgcn-amd-amdhsa--gfx942"
NEW = b"hipv4-amdgpu9.42-amd-amdhsa--gfx942"

program = Path(sys.argv[1])
# The entry is its bundle's last, so the longer name takes the place of some padding.
entry = re.escape(struct.pack("<Q", len(OLD)) + OLD + bytes(len(NEW) - len(OLD)))
renamed, count = re.subn(entry, lambda _: struct.pack("<Q", len(NEW)) + NEW, program.read_bytes())
if count == 0:
    raise SystemExit(f"{program} has no entry to rename")
program.write_bytes(renamed)
