//! The file of lasting grants, which every run of a user shares.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::Grant;
use crate::{
    state::{self, Dirs},
    text::Escaped,
};

const VERSION: u32 = 1;
/// For one workspace. Past it, the oldest go.
pub(super) const MOST_GRANTS: usize = 256;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    grants: T,
}

/// The user's lasting grants. They are read for each hold, so a revocation also reaches a running sandbox.
pub struct Store {
    directory: PathBuf,
}

impl Store {
    pub fn new(dirs: &Dirs) -> Self {
        Self { directory: dirs.state.clone() }
    }

    pub(super) fn path(&self) -> PathBuf {
        self.directory.join("grants.json")
    }

    /// Those that have not expired, oldest first.
    pub fn list(&self) -> Result<Vec<Grant>> {
        let grants: Result<Vec<Grant>> = match fs::read(self.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            bytes => bytes.map_err(Into::into).and_then(|bytes| parse(&bytes)),
        };
        let mend = || format!("cannot read {}; delete it to forget every grant", Escaped::new(&self.path()));
        Ok(grants.with_context(mend)?.into_iter().filter(|grant| !grant.time_left().is_zero()).collect())
    }

    /// Removes the grants that `is_revoked` picks, and returns them.
    pub fn revoke(&self, is_revoked: impl Fn(&Grant) -> bool) -> Result<Vec<Grant>> {
        self.change(|grants| grants.extract_if(.., |grant| is_revoked(grant)).collect())
    }

    /// Fails if a grant could not be added.
    pub(in crate::supervisor) fn check(&self) -> Result<()> {
        self.change(|_| ())
    }

    pub(super) fn add(&self, new: Grant) -> Result<()> {
        self.change(|grants| {
            grants.retain(|grant| (&grant.workspace, &grant.terms) != (&new.workspace, &new.terms));
            let is_sibling = |grant: &Grant| grant.workspace == new.workspace;
            let excess: usize =
                (grants.iter().filter(|grant| is_sibling(grant)).count() + 1).saturating_sub(MOST_GRANTS);
            grants.extract_if(.., |grant| is_sibling(grant)).take(excess).for_each(drop);
            grants.push(new);
        })
    }

    /// Writers go one at a time, and a reader sees the old file or the new.
    pub(super) fn change<T>(&self, edit: impl FnOnce(&mut Vec<Grant>) -> T) -> Result<T> {
        state::create_private(&self.directory)?;
        let lock: File = File::create(self.directory.join("grants.lock"))?;
        lock.lock()?;
        let mut grants: Vec<Grant> = self.list()?;
        let result: T = edit(&mut grants);
        let mut file: NamedTempFile = NamedTempFile::new_in(&self.directory)?;
        file.write_all(&serde_json::to_vec_pretty(&Stored { version: VERSION, grants })?)?;
        file.persist(self.path())?;
        Ok(result)
    }
}

pub(super) fn parse(bytes: &[u8]) -> Result<Vec<Grant>> {
    let Stored { version, grants } = serde_json::from_slice::<Stored<serde_json::Value>>(bytes)?;
    ensure!(version == VERSION, "it has version {version}, and this syshold reads version {VERSION}");
    Ok(serde_json::from_value(grants)?)
}
