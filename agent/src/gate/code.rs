//! Reading the code that an interpreter has opened.

use std::{fs::File, io::Read, sync::Arc};

use crate::call::{Load, Unreadable};

/// `size` is what the file had a moment ago.
pub fn read(file: File, size: u64) -> Result<Arc<[u8]>, Unreadable> {
    if size > Load::SIZE_LIMIT {
        return Err(Unreadable::TooLarge);
    }
    let mut bytes: Vec<u8> = Vec::with_capacity(size as usize + 1);
    file.take(Load::SIZE_LIMIT + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > Load::SIZE_LIMIT { Err(Unreadable::TooLarge) } else { Ok(bytes.into()) }
}
