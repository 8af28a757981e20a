//! The head of a SIF file that holds one squashfs. Apptainer's own builder would give it a random ID and today's date.

use crate::oci::{Digest, EPOCH};

/// Where the squashfs starts.
pub const DATA_OFFSET: u64 = 32 << 10;
const DESCRIPTORS_OFFSET: u64 = 4096;
/// Those after the first are free, for signatures.
const DESCRIPTORS: u64 = 48;
const DESCRIPTOR_SIZE: u64 = 585;

const PARTITION: u32 = 0x4004;
const FIRST_GROUP: u32 = 0xf000_0001;
const SQUASHFS: u32 = 1;
const PRIMARY_SYSTEM: u32 = 2;

/// The header and the first descriptor, for a squashfs of `size` bytes.
pub fn head(image: &Digest, size: u64) -> Vec<u8> {
    let architecture = if cfg!(target_arch = "aarch64") {
        b"04\0"
    } else {
        b"02\0"
    };
    let mut head = b"#!/usr/bin/env run-singularity\n\0SIF_MAGIC\0".to_vec();
    head.extend(b"01\0");
    head.extend(architecture);
    head.extend(hex::decode(image.hex()).into_iter().flatten().take(16));
    let (created, modified, free) = (EPOCH, EPOCH, DESCRIPTORS - 1);
    let table = [
        free,
        DESCRIPTORS,
        DESCRIPTORS_OFFSET,
        DESCRIPTORS * DESCRIPTOR_SIZE,
    ];
    for number in [&[created, modified][..], &table, &[DATA_OFFSET, size]].concat() {
        head.extend(number.to_le_bytes());
    }

    head.resize(DESCRIPTORS_OFFSET as usize, 0);
    let (is_used, id, link, uid, gid) = (1, 1, 0, 0, 0);
    head.extend(PARTITION.to_le_bytes());
    head.push(is_used);
    head.extend([id, FIRST_GROUP, link].map(u32::to_le_bytes).as_flattened());
    let place = [DATA_OFFSET, size, size, created, modified, uid, gid];
    head.extend(place.map(u64::to_le_bytes).as_flattened());
    let name = [0; 128];
    head.extend(name);
    head.extend(
        [SQUASHFS, PRIMARY_SYSTEM]
            .map(u32::to_le_bytes)
            .as_flattened(),
    );
    head.extend(architecture);
    head
}
