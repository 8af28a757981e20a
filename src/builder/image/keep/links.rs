//! Reads what a program, library or script links to, from its headers alone.

use elf::abi;
use elf::dynamic::DynamicTable;
use elf::endian::AnyEndian;
use elf::file::{Class, FileHeader, parse_ident};
use elf::section::SectionHeaderTable;
use elf::segment::{ProgramHeader, SegmentTable};
use serde::{Deserialize, Serialize};

/// The kernel reads this much of a script's first line.
const HEAD: u64 = 256;
/// No real table of headers, and no real string in one, is longer. A damaged file may claim any length.
const MAX_TABLE: u64 = 4 << 20;
const MAX_STRING: u64 = 64 << 10;
const MAX_NEEDED: usize = 1000;
/// These tags name libraries that the loader opens as it does those of `DT_NEEDED`.
const DT_AUXILIARY: i64 = 0x7fff_fffd;
const DT_FILTER: i64 = 0x7fff_ffff;
/// The section in which AMD's tools say where a library's kernels have gone.
const KPACK_SECTION: &[u8] = b".rocm_kpack_ref\0";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Links {
    /// The ELF machine, and whether the class is 64-bit. The loader passes over a library for another. A script has
    /// none.
    pub machine: Option<(u16, bool)>,
    /// `PT_INTERP`, or a script's interpreter and the program that it has `env` run.
    pub interpreters: Vec<String>,
    pub needed: Vec<String>,
    /// Absent if there is a `runpath`, as the loader then ignores it.
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    /// The paths of `.kpack` archives, relative to the file's folder, with `@GFXARCH@` for the target.
    pub kpacks: Vec<String>,
}

/// Gives a file's bytes at an offset: as many as were asked for, or fewer at its end.
pub type ReadAt<'a> = &'a dyn Fn(u64, u64) -> Vec<u8>;

/// `None` for a file that is neither ELF nor an executable script.
pub fn read(file: ReadAt<'_>, is_executable: bool) -> Option<Links> {
    let head = file(0, HEAD);
    if let Some(line) = head.strip_prefix(b"#!") {
        return is_executable.then(|| script(line));
    }
    let ident = parse_ident::<AnyEndian>(head.get(..abi::EI_NIDENT)?).ok()?;
    let header = FileHeader::parse_tail(ident, head.get(abi::EI_NIDENT..)?).ok()?;
    let elf = Elf { file, header };
    let mut links = Links {
        machine: Some((header.e_machine, header.class == Class::ELF64)),
        ..Links::default()
    };
    if [abi::ET_EXEC, abi::ET_DYN].contains(&header.e_type) {
        elf.read_segments(&mut links);
        links.kpacks = elf.kpack_paths().unwrap_or_default();
    }
    Some(links)
}

fn script(after_mark: &[u8]) -> Links {
    let text = String::from_utf8_lossy(after_mark);
    let mut words = text.lines().next().unwrap_or_default().split_whitespace();
    let mut interpreters = Vec::from_iter(words.next());
    if interpreters.iter().any(|path| path.ends_with("/env")) {
        // A word may be an option's value or an argument. Taking one of those for the program only ships more.
        let words = words.map(|word| word.strip_prefix("-S").unwrap_or(word));
        interpreters.extend(
            words.filter(|word| !word.is_empty() && !word.starts_with('-') && !word.contains('=')),
        );
    }
    Links {
        interpreters: interpreters.into_iter().map(String::from).collect(),
        ..Links::default()
    }
}

struct Elf<'a> {
    file: ReadAt<'a>,
    header: FileHeader<AnyEndian>,
}

impl Elf<'_> {
    fn bytes(&self, offset: u64, length: u64) -> Vec<u8> {
        (self.file)(offset, length.min(MAX_TABLE))
    }

    fn string(&self, offset: u64) -> Option<String> {
        for length in [HEAD, MAX_STRING] {
            let bytes = self.bytes(offset, length);
            if let Some(end) = memchr::memchr(0, &bytes) {
                return Some(String::from_utf8_lossy(&bytes[..end]).into_owned());
            }
        }
        None
    }

    /// Goes by the program headers, as the loader does: a file need have no sections.
    fn read_segments(&self, links: &mut Links) {
        let header = &self.header;
        let length = u64::from(header.e_phnum) * u64::from(header.e_phentsize);
        let table = self.bytes(header.e_phoff, length);
        let segments = Vec::from_iter(SegmentTable::new(header.endianness, header.class, &table));
        let of_type = |wanted| segments.iter().find(|segment| segment.p_type == wanted);
        if let Some(segment) = of_type(abi::PT_INTERP) {
            links.interpreters.extend(self.string(segment.p_offset));
        }
        let Some(dynamic) = of_type(abi::PT_DYNAMIC) else {
            return;
        };
        let table = self.bytes(dynamic.p_offset, dynamic.p_filesz);
        let entries = DynamicTable::new(header.endianness, header.class, &table).into_iter();
        let entries = Vec::from_iter(entries.take_while(|entry| entry.d_tag != abi::DT_NULL));
        let strings = entries.iter().find(|entry| entry.d_tag == abi::DT_STRTAB);
        let Some(strings) = strings.and_then(|entry| file_offset(&segments, entry.d_ptr())) else {
            return;
        };
        for entry in &entries {
            let text = || self.string(strings.checked_add(entry.d_val())?);
            match entry.d_tag {
                abi::DT_NEEDED | DT_AUXILIARY | DT_FILTER if links.needed.len() < MAX_NEEDED => {
                    links.needed.extend(text());
                }
                abi::DT_RPATH => links.rpath = text(),
                abi::DT_RUNPATH => links.runpath = text(),
                _ => {}
            }
        }
        if links.runpath.is_some() {
            links.rpath = None;
        }
    }

    fn kpack_paths(&self) -> Option<Vec<String>> {
        #[derive(Deserialize)]
        struct KpackReference {
            kpack_search_paths: Vec<String>,
        }
        let header = &self.header;
        let length = u64::from(header.e_shnum) * u64::from(header.e_shentsize);
        let table = self.bytes(header.e_shoff, length);
        let sections = SectionHeaderTable::new(header.endianness, header.class, &table);
        let names = sections.get(header.e_shstrndx.into()).ok()?;
        let names = self.bytes(names.sh_offset, names.sh_size);
        let section = sections.iter().find(|section| {
            let name = names.get(section.sh_name as usize..);
            name.is_some_and(|name| name.starts_with(KPACK_SECTION))
        })?;
        let packed = self.bytes(section.sh_offset, section.sh_size.min(MAX_STRING));
        let mut decoder = rmp_serde::Deserializer::from_read_ref(&packed);
        decoder.set_max_depth(16);
        let reference = KpackReference::deserialize(&mut decoder).ok()?;
        Some(reference.kpack_search_paths)
    }
}

fn file_offset(segments: &[ProgramHeader], address: u64) -> Option<u64> {
    for segment in segments {
        if segment.p_type == abi::PT_LOAD
            && let Some(within) = address.checked_sub(segment.p_vaddr)
            && within < segment.p_filesz
        {
            return segment.p_offset.checked_add(within);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn links_of(bytes: &[u8]) -> Option<Links> {
        let file = |offset: u64, length: u64| {
            let rest = bytes.get(offset as usize..).unwrap_or_default();
            rest[..rest.len().min(length as usize)].to_vec()
        };
        read(&file, true)
    }

    /// A program that needs libm, and has a kpack reference.
    fn compiled(flags: &str) -> Vec<u8> {
        let source = r#"__attribute__((section(".rocm_kpack_ref"), used)) const char reference[] =
            "\x82\xabkernel_name\xa1x\xb2kpack_search_paths\x91\xb1x_@GFXARCH@.kpack";
            int main(void) { return 0; }"#;
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a.c"), source).unwrap();
        let mut compiler = Command::new("cc");
        compiler.args(["a.c", "-Wl,--no-as-needed", "-lm", flags]);
        assert!(compiler.current_dir(&folder).status().unwrap().success());
        std::fs::read(folder.path().join("a.out")).unwrap()
    }

    #[test]
    fn a_real_program_is_read_and_no_damage_to_it_panics() {
        let long = "$ORIGIN/../lib:".repeat(400) + "/opt/x";
        let old = links_of(&compiled(&format!("-Wl,--disable-new-dtags,-rpath,{long}"))).unwrap();
        assert!(old.rpath.unwrap().ends_with("/opt/x") && old.runpath.is_none());

        let mut bytes = compiled("-Wl,--enable-new-dtags,-rpath,$ORIGIN");
        let links = links_of(&bytes).unwrap();
        assert_eq!(links.needed[..2], ["libm.so.6", "libc.so.6"]);
        assert_eq!(links.runpath.as_deref(), Some("$ORIGIN"));
        assert_eq!(links.kpacks, ["x_@GFXARCH@.kpack"]);
        assert!(links.interpreters[0].contains("/ld-"));

        for at in 16..bytes.len() {
            let byte = std::mem::replace(&mut bytes[at], 0xff);
            assert!(links_of(&bytes).is_some());
            bytes[at] = byte;
        }
        // The sections' headers are at the end, and the loader does without them.
        bytes.truncate(bytes.len() - 2000);
        assert_eq!(links_of(&bytes).unwrap().needed, links.needed);
    }

    #[test]
    fn a_script_links_to_its_interpreter() {
        let interpreters = |text: &str| links_of(text.as_bytes()).unwrap().interpreters;
        assert_eq!(interpreters("#! /opt/a/sh -e\r\nx"), ["/opt/a/sh"]);
        assert_eq!(
            interpreters("#!/usr/bin/env -S A=b python3 -u\n"),
            ["/usr/bin/env", "python3"]
        );
        for line in ["#!/bin/env -S -u NAME perl", "#!/bin/env -Sperl -w"] {
            assert!(interpreters(line).contains(&"perl".to_owned()), "{line}");
        }
        assert_eq!(links_of(b"\x7fELF"), None);
    }
}
