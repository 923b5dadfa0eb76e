//! What an index stages, without the times and sizes that git keeps there only to be quick.

use std::collections::BTreeSet;

/// A larger index or file of references is not read.
pub const INDEX_LIMIT: u64 = 64 << 20;
/// Times, device and inode; then the mode; then owner and size.
const MODE_START: usize = 24;
const ID_START: usize = 40;
const EXTENDED_FLAG: u8 = 0x40;
const SUBMODULE: [u8; 4] = 0o160000_u32.to_be_bytes();

/// The mode of each entry, and its id with its flags and path as the file spells them. None if it is malformed.
pub fn entries(index: &[u8], id_size: usize) -> Option<Vec<(&[u8], &[u8])>> {
    let (version, rest) = index.strip_prefix(b"DIRC")?.split_first_chunk()?;
    let (count, mut rest) = rest.split_first_chunk()?;
    let mut entries = Vec::new();
    for _ in 0..u32::from_be_bytes(*count) {
        let flags = ID_START + id_size;
        let mut path = flags + if rest.get(flags)? & EXTENDED_FLAG == 0 { 2 } else { 4 };
        let is_compressed = u32::from_be_bytes(*version) == 4;
        if is_compressed {
            path += rest.get(path..)?.iter().position(|byte| byte & 0x80 == 0)? + 1;
        }
        let end = path + rest.get(path..)?.iter().position(|byte| *byte == 0)? + 1;
        entries.push((&rest[MODE_START..MODE_START + 4], &rest[ID_START..end]));
        rest = rest.get(if is_compressed { end } else { end.next_multiple_of(8) }..)?;
    }
    Some(entries)
}

/// The objects that it needs in its own repository, in hexadecimal.
pub fn staged_ids(index: &[u8], id_size: usize) -> BTreeSet<String> {
    let entries = entries(index, id_size).into_iter().flatten().filter(|(mode, _)| *mode != SUBMODULE);
    // An entry of a split index may have no id of its own.
    entries.map(|(_, rest)| &rest[..id_size]).filter(|id| id.iter().any(|byte| *byte != 0)).map(hex::encode).collect()
}
