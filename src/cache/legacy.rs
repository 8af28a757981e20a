//! Reads the layer records that earlier releases wrote.

use crate::error::Result;
use crate::format::records::LayerRecord;
use crate::image::inventory;
use crate::oci::Digest;
use crate::store::Store;

/// An older inventory misses the gfx targets of compressed device code. Takes it again, once, if the store has its
/// layer.
pub fn update_inventory(store: &Store, key: &Digest, record: &mut LayerRecord) -> Result<()> {
    let is_librccl = |path: &String| path.contains("/librccl.so");
    if !record.inventory.has_read_packed_code
        && record.inventory.libraries.iter().any(is_librccl)
        && store.is_writable()
        && store.blobs.has(&record.blob)
    {
        record.inventory = inventory::take(store, &record.blob)?;
        store.records.put(key, record)?;
    }
    Ok(())
}
