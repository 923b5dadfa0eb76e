//! From a policy, a workspace and the flags of a run to its floor.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{environment::Environment, options::Extras};
use crate::{
    floor::{Beyond, Copies, Floor},
    policy::{Policy, resolve_existing},
    state::Dirs,
    text::Escaped,
    workspace::Workspace,
};

/// The policy's roots, and what git needs of the workspace's repository.
pub fn lay_floor(policy: &Policy, workspace: &Workspace) -> Result<Floor> {
    let (read, write) = roots(policy, workspace);
    Floor::new(&read, &write)
}

/// The same with an outer ring, and with the closed places. `more` are further roots for reading.
pub(crate) fn lay_rings(
    policy: &Policy,
    workspace: &Workspace,
    dirs: &Dirs,
    beyond: Beyond,
    more: &[PathBuf],
) -> Result<Floor> {
    let (read, write) = roots(policy, workspace);
    let beyond = Beyond { closed: closed_places(policy, dirs), settings: policy.settings_files().to_vec(), ..beyond };
    Floor::lay(&[&read, more].concat(), &write, Some(beyond))
}

fn roots(policy: &Policy, workspace: &Workspace) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let git_dirs: Vec<PathBuf> = workspace.git_dirs();
    let read: Vec<PathBuf> = [policy.read_roots(), &git_dirs, &[workspace.top().to_owned()]].concat();
    let is_writable: bool = policy.write_roots().iter().any(|root| workspace.root().starts_with(root));
    (read, [policy.write_roots(), if is_writable { &git_dirs } else { &[] }].concat())
}

fn closed_places(policy: &Policy, dirs: &Dirs) -> Vec<PathBuf> {
    let ours = [&dirs.config, &dirs.state, &dirs.runtime].into_iter().filter_map(|path| resolve_existing(path));
    policy.closed_places().iter().cloned().chain(ours).collect()
}

/// For a gate that cannot hand a copy over.
pub fn make_copies(
    policy: &Policy,
    workspace: &Workspace,
    environment: &Environment,
    directory: PathBuf,
) -> Result<Copies> {
    let (read, write) = roots(policy, workspace);
    let readable = read.iter().map(|root| (root.as_path(), false));
    let roots: Vec<_> = readable.chain(write.iter().map(|root| (root.as_path(), true))).collect();
    Copies::make(policy.settings_files(), &roots, &environment.variables, directory)
}

/// The places that `--read` and `--write` name, each with whether it may be written.
pub fn flagged_places(extras: &Extras, policy: &Policy, dirs: &Dirs) -> Result<Vec<(PathBuf, bool)>> {
    let check = |path: &Path| {
        let place = match path.canonicalize() {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => bail!("it does not exist; make it first"),
            place => place?,
        };
        let home = dirs.home.canonicalize().unwrap_or(dirs.home.clone());
        ensure!(!home.starts_with(&place), "that would open the whole home; name a directory in it");
        let withheld = policy.settings_files().iter().filter(|file| file.is_withheld).map(|file| file.path.clone());
        match closed_places(policy, dirs).into_iter().chain(withheld).find(|closed| place.starts_with(closed)) {
            Some(closed) => bail!("{} is a closed place, which no flag opens", Escaped::new(&closed)),
            None => Ok(place),
        }
    };
    let flags = [("--read", &extras.read, false), ("--write", &extras.write, true)];
    let named = flags.into_iter().flat_map(|(flag, paths, writes)| paths.iter().map(move |path| (flag, path, writes)));
    named
        .map(|(flag, path, writes)| {
            Ok((check(path).with_context(|| format!("cannot grant `{flag} {}`", Escaped::new(path)))?, writes))
        })
        .collect()
}
