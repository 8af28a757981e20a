//! Which packs of a layer's objects stay.

use std::cmp::Reverse;

use crate::format::records::{ObjectIndex, ObjectPack};
use crate::oci::{Blob, Digest};

const MAX_PACKS: usize = 32;
pub const MAX_BYTES: u64 = 4 << 30;

/// The packs of objects that were compiled on `parents`, oldest first. Of two files of one name, the later counts.
pub fn packs_on(index: &ObjectIndex, parents: &Digest) -> Vec<ObjectPack> {
    let mut packs = index.packs.clone();
    packs.retain(|pack| pack.parents == *parents);
    packs.sort_by_key(|pack| pack.made);
    packs
}

/// Adds `packs`, and returns the blobs that have to make room: those used longest ago, and of those the smallest,
/// whose objects are the quickest to compile again.
pub fn merge(index: &mut ObjectIndex, packs: &[ObjectPack]) -> Vec<Blob> {
    let mut all = [&index.packs, packs].concat();
    all.sort_by_key(|pack| Reverse((pack.last_use, pack.blob.size, pack.made, pack.blob.digest)));
    index.packs.clear();
    let (mut room, mut retired) = (MAX_BYTES, Vec::new());
    for pack in all {
        if index.packs.iter().any(|kept| kept.blob == pack.blob) || retired.contains(&pack.blob) {
            continue;
        }
        if index.packs.len() < MAX_PACKS && pack.blob.size <= room {
            room -= pack.blob.size;
            index.packs.push(pack);
        } else {
            retired.push(pack.blob);
        }
    }
    retired
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn pack(number: u8, last_use: i64) -> ObjectPack {
        let blob = Blob {
            digest: Digest::of([number]),
            size: u64::from(number) << 22,
        };
        ObjectPack {
            blob,
            parents: Digest::of(""),
            made: number.into(),
            last_use,
        }
    }

    #[test]
    fn a_pack_in_use_outlasts_newer_ones() {
        let mut index = ObjectIndex::default();
        let mut retired = Vec::new();
        for build in 2..40 {
            let time = build.into();
            retired.extend(merge(&mut index, &[pack(1, time), pack(build, time)]));
        }
        let oldest: Vec<_> = (2..9).map(|number| pack(number, 0).blob).collect();
        assert_eq!(retired, oldest);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn an_index_is_bounded_whatever_is_added(added in prop::collection::vec((any::<u8>(), 0..5i64), 0..100)) {
            let packs: Vec<_> = added.into_iter().map(|(number, time)| pack(number, time)).collect();
            let mut index = ObjectIndex::default();
            let retired = merge(&mut index, &packs);
            prop_assert!(index.packs.len() <= MAX_PACKS);
            prop_assert!(index.packs.iter().map(|pack| pack.blob.size).sum::<u64>() <= MAX_BYTES);
            for pack in &packs {
                let copies = index.packs.iter().filter(|kept| kept.blob == pack.blob).count();
                prop_assert_eq!(copies, usize::from(!retired.contains(&pack.blob)));
            }
        }
    }
}
