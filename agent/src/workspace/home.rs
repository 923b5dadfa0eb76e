//! A directory's repository, as it was at one look. That takes several system calls, so the questions of one call share it.

use std::{
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use syshold_core::paths::below;

use super::{Blob, Format, directory_of, index::Index, layout::Layout, objects::Packs};
use crate::call::Object;

/// Which repository a path is in.
pub(super) enum Found<T> {
    None,
    /// There is a `.git`, but it leads to no repository that can be believed.
    Doubtful,
    In(T),
}

pub struct RepositoryView {
    pub(super) directory: PathBuf,
    pub(super) repository: Found<Checkout>,
}

pub(super) struct Checkout {
    pub layout: Layout,
    pub format: Format,
    /// None if it is corrupt.
    pub index: Option<Arc<Index>>,
    pub packs: Arc<Packs>,
}

impl Checkout {
    pub fn relative<'a>(&self, path: &'a Path) -> &'a [u8] {
        below(path, &self.layout.top).unwrap_or(path).as_os_str().as_bytes()
    }
}

impl RepositoryView {
    /// Whether a path is directly in the directory that was looked at.
    pub fn is_for(&self, path: &Path) -> bool {
        directory_of(path).as_os_str() == self.directory.as_os_str()
    }

    pub fn is_outside_repositories(&self) -> bool {
        matches!(self.repository, Found::None)
    }

    /// Names the present content of a file, for [`Self::has_copy`] to look up now or after it has changed.
    pub fn blob(&self, file: &Object) -> Blob {
        let Found::In(Checkout { layout, format, .. }) = &self.repository else { return Blob::default() };
        Blob::of(file, *format, &layout.common_dir).unwrap_or_default()
    }

    /// The index only claims what is stored, so the store itself is asked. With a corrupt index, git restores nothing.
    pub fn has_copy(&self, blob: &Blob) -> bool {
        let Found::In(Checkout { layout, index: Some(_), packs, .. }) = &self.repository else { return false };
        blob.is_among(&layout.common_dir, packs)
    }
}
