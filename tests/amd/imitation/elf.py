"""The edits to a 64-bit ELF file that moving its device code needs."""

from __future__ import annotations

import struct
from dataclasses import astuple, dataclass, replace

PAGE = 4096
PT_LOAD, PT_NOTE = 1, 4
SHT_PROGBITS, SHT_RELA, SHT_NOBITS = 1, 4, 8
R_X86_64_RELATIVE = 8
SEGMENT = struct.Struct("<IIQQQQQQ")
SECTION = struct.Struct("<IIQQQQIIQQ")
RELOCATION = struct.Struct("<QQq")


@dataclass
class Segment:
    kind: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    memory_size: int
    alignment: int


@dataclass
class Section:
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Elf:
    def __init__(self, data: bytes) -> None:
        self.data = bytearray(data)
        self.segments_offset, sections_offset = struct.unpack_from("<QQ", data, 32)
        segment_count, _, section_count, names_index = struct.unpack_from("<HHHH", data, 56)
        self.segments = [
            Segment(*SEGMENT.unpack_from(data, self.segments_offset + index * SEGMENT.size))
            for index in range(segment_count)
        ]
        self.sections = [
            Section(*SECTION.unpack_from(data, sections_offset + index * SECTION.size))
            for index in range(section_count)
        ]
        self.names_section = self.sections[names_index]
        self.names = data[self.names_section.offset : self.names_section.offset + self.names_section.size]

    def section(self, name: str) -> Section:
        for section in self.sections:
            if self.names.startswith(name.encode() + b"\0", section.name):
                return section
        raise SystemExit(f"the binary has no section {name}")

    def relocate(self, pointer: int, address: int) -> None:
        """Makes the relocation of the pointer, if it has one, lead to another address."""
        for section in self.sections:
            if section.kind != SHT_RELA:
                continue
            for offset in range(section.offset, section.offset + section.size, RELOCATION.size):
                if RELOCATION.unpack_from(self.data, offset)[0] == pointer:
                    RELOCATION.pack_into(self.data, offset, pointer, R_X86_64_RELATIVE, address)

    def hollow_out(self, section: Section, name: str, content: bytes) -> None:
        """Puts a new section at the start of one that begins a page, and takes the rest of that out of the file."""
        self.data[section.offset : section.offset + section.size] = content.ljust(section.size, b"\0")
        self.sections.append(replace(section, name=len(self.names), kind=SHT_PROGBITS, size=len(content), alignment=1))
        self.names += name.encode() + b"\0"
        start = section.offset + PAGE
        end = (section.offset + section.size) // PAGE * PAGE
        section.kind = SHT_NOBITS
        section.address += PAGE
        section.offset += PAGE
        section.size -= PAGE
        self.split_segment(start, end)
        del self.data[start:end]
        parts: list[Segment | Section] = [*self.segments, *self.sections]
        for part in parts:
            if part.offset >= end:
                part.offset -= end - start

    def split_segment(self, start: int, end: int) -> None:
        """Leaves a range of the file out of its segment. The second half takes a note's place in the table."""
        self.segments.remove(next(segment for segment in self.segments if segment.kind == PT_NOTE))
        for index, first in enumerate(self.segments):
            if first.kind == PT_LOAD and first.offset <= start < first.offset + first.file_size:
                skipped = end - first.offset
                address, size = first.address + skipped, first.file_size - skipped
                self.segments.insert(index + 1, Segment(PT_LOAD, first.flags, end, address, address, size, size, PAGE))
                first.file_size = first.memory_size = start - first.offset
                return
        raise SystemExit("no segment holds the section")

    def to_bytes(self) -> bytes:
        data = bytearray(self.data)
        for index, segment in enumerate(self.segments):
            SEGMENT.pack_into(data, self.segments_offset + index * SEGMENT.size, *astuple(segment))
        self.names_section.offset, self.names_section.size = len(data), len(self.names)
        data += self.names
        data += bytes(-len(data) % 8)
        struct.pack_into("<Q", data, 40, len(data))
        struct.pack_into("<H", data, 60, len(self.sections))
        for section in self.sections:
            data += SECTION.pack(*astuple(section))
        return bytes(data)
