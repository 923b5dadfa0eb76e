//! The names that the sandbox has given to older files, as `git clone` of a local path and `cp -l` do.
//!
//! Such a file is not the sandbox's own, yet removing the new name loses nothing while the old one stands.

use std::{collections::HashMap, os::unix::fs::MetadataExt, path::PathBuf};

use syshold_core::paths::is_same_file;

use super::files::exists;
use crate::call::{Call, Object};

/// Past this many, deleting a further one is judged like any deletion.
const LIMIT: usize = 200_000;

/// From each new name to the one that it was made from.
#[derive(Default)]
pub struct Links(HashMap<PathBuf, PathBuf>);

impl Links {
    /// Follows an allowed call.
    pub fn note(&mut self, call: &Call) {
        match call {
            Call::Link { source, entry } if !source.own && !exists(entry) && self.0.len() < LIMIT => {
                self.0.insert(entry.path(), source.path.clone());
            }
            Call::Delete { file, .. } => drop(self.0.remove(&file.path)),
            // An older name may come to lie where a new one was.
            Call::Rename { source, entry, exchange, .. } if source.metadata.is_dir() || *exchange => {
                let ends: [PathBuf; 2] = [source.path.clone(), entry.path()];
                self.0.retain(|name, _| !ends.iter().any(|end| name.starts_with(end)));
            }
            Call::Rename { entry, .. } => drop(self.0.remove(&entry.path())),
            _ => {}
        }
    }

    pub fn is_spare(&self, file: &Object) -> bool {
        let older: Option<Object> = self.0.get(&file.path).and_then(|source| Object::at(source, false).ok());
        file.metadata.nlink() > 1 && older.is_some_and(|older| is_same_file(&older.metadata, &file.metadata))
    }
}
