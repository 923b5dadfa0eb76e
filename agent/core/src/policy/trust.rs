//! Which content of a workspace's policy the user has vouched for.

use std::{
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::source::{Part, Reach, Source, Stack};
use crate::{
    action::Digest,
    repository,
    state::{self, Dirs},
    text::{self, Escaped},
};

/// The name of a workspace's policy.
pub const WORKSPACE_POLICY: &str = ".syshold.toml";

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    #[serde(with = "text::field")]
    workspace: PathBuf,
    /// Of the files that the policy extends, then of the policy itself.
    digests: Vec<Digest>,
}

fn record_path(dirs: &Dirs, workspace: &Path) -> PathBuf {
    dirs.state.join("trust").join(format!("{}.json", Digest::of(workspace.as_os_str().as_bytes())))
}

fn digest(source: &Source) -> Digest {
    Digest::of(source.text.as_bytes())
}

/// The policy and all that it extends, in the order in which they apply.
fn with_bases(source: Source, home: &Path) -> Result<Vec<Part>> {
    let mut stack: Stack<'_> = Stack::new(home, Reach::Implied);
    stack.push(source)?;
    Ok(stack.parts)
}

/// Built-in policies are left out, so that trust outlasts an upgrade.
fn digests(parts: &[Part]) -> Vec<Digest> {
    parts.iter().filter(|part| part.source.path().is_some()).map(|part| digest(&part.source)).collect()
}

/// The workspace, or else the top of its repository if only that has a policy.
fn nearest_policy(dirs: &Dirs, workspace: &Path) -> Result<PathBuf> {
    let workspace = workspace.canonicalize()?;
    let has_one = |directory: &Path| directory.join(WORKSPACE_POLICY).exists();
    let top = repository::top(&workspace, &dirs.home.canonicalize().unwrap_or_default());
    Ok(top.filter(|top| !has_one(&workspace) && has_one(top)).unwrap_or(&workspace).to_owned())
}

/// Trusts a workspace's policy as it is now. Returns the files that this covers.
pub fn trust(dirs: &Dirs, workspace: &Path) -> Result<Vec<PathBuf>> {
    let workspace = nearest_policy(dirs, workspace)?;
    let source: Source = Source::read_planted(&workspace.join(WORKSPACE_POLICY))?
        .with_context(|| format!("{} has no {WORKSPACE_POLICY}", Escaped::new(&workspace)))?;
    let parts: Vec<Part> = with_bases(source, &dirs.home)?;
    let (path, directory): (PathBuf, PathBuf) = (record_path(dirs, &workspace), dirs.state.join("trust"));
    state::create_private(&directory)?;
    let mut file: NamedTempFile = NamedTempFile::new_in(&directory)?;
    serde_json::to_writer(&mut file, &Record { version: VERSION, workspace, digests: digests(&parts) })?;
    file.persist(&path).with_context(|| format!("cannot write {}", Escaped::new(&path)))?;
    Ok(parts.iter().filter_map(|part| part.source.path()).map(Path::to_owned).collect())
}

/// Withdraws trust. Returns whether there was any.
pub fn distrust(dirs: &Dirs, workspace: &Path) -> Result<bool> {
    let path: PathBuf = record_path(dirs, &nearest_policy(dirs, workspace)?);
    match fs::remove_file(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        removed => removed.map(|()| true).with_context(|| format!("cannot remove {}", Escaped::new(&path))),
    }
}

/// If a workspace's policy and all that it extends are as they were trusted, the very files that were compared.
pub fn vouched(dirs: &Dirs, workspace: &Path, source: &Source) -> Result<Option<Vec<Part>>> {
    let path: PathBuf = record_path(dirs, workspace);
    let damaged = || format!("cannot read {}; run `syshold policy trust` again", Escaped::new(&path));
    let record: Record = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => serde_json::from_slice(&bytes.with_context(damaged)?).with_context(damaged)?,
    };
    ensure!(record.version == VERSION, damaged());
    // First the file itself: until it is known to be the trusted one, no path that it names is opened.
    if record.digests.last() != Some(&digest(source)) {
        return Ok(None);
    }
    let parts: Vec<Part> = with_bases(source.clone(), &dirs.home)?;
    Ok((digests(&parts) == record.digests).then_some(parts))
}
