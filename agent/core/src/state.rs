//! Where a user's policy, logs, saved content and sockets live.

use std::{
    env, fmt,
    fs::{self, DirBuilder},
    io,
    os::unix::fs::{DirBuilderExt, symlink},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::text::Escaped;

/// The least difference between two ids.
const STEP: Duration = Duration::from_micros(1);

/// Names a run by when it began, as `20261225-230550-123456` in UTC, so ids sort by age.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SandboxId(String);

impl SandboxId {
    fn at(time: SystemTime) -> Self {
        let time: String = humantime::format_rfc3339_micros(time).to_string();
        Self(time.replace(['-', ':', 'Z'], "").replace(['T', '.'], "-"))
    }

    /// When the run began.
    pub fn time(&self) -> Option<SystemTime> {
        let mut digits = self.0.chars().filter(char::is_ascii_digit);
        let fill = |slot: char| if slot == '#' { digits.next() } else { Some(slot) };
        humantime::parse_rfc3339(&"####-##-##T##:##:##.######Z".chars().map(fill).collect::<Option<String>>()?).ok()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for SandboxId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

/// The user's directories. No sandbox may change anything under `config`, `state` or `runtime`.
#[derive(Clone, Debug)]
pub struct Dirs {
    pub home: PathBuf,
    pub config: PathBuf,
    pub state: PathBuf,
    /// Holds the sockets of running supervisors.
    pub runtime: PathBuf,
}

impl Dirs {
    pub fn from_env() -> Result<Self> {
        let absolute = |name: &str| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let home: PathBuf = absolute("HOME").context("HOME is not set to an absolute path")?;
        let config: PathBuf = absolute("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config")).join("syshold");
        let state: PathBuf = absolute("XDG_STATE_HOME").unwrap_or_else(|| home.join(".local/state")).join("syshold");
        // Not under XDG_RUNTIME_DIR: cron, sudo and ssh disagree about it, and a hold must be found from any of them.
        let runtime: PathBuf = state.join("run");
        Ok(Self { home, config, state, runtime })
    }

    /// The directories of a user who sets no XDG variable.
    pub fn under(home: &Path) -> Self {
        let state: PathBuf = home.join(".local/state/syshold");
        Self { home: home.to_owned(), config: home.join(".config/syshold"), runtime: state.join("run"), state }
    }

    /// Where a run's audit log and undo journal are.
    pub fn sandbox(&self, id: &SandboxId) -> PathBuf {
        self.state.join("sandboxes").join(&id.0)
    }

    /// Names a new run and makes its directory. The name sorts last even if the clock has been set back, or
    /// `syshold undo` would take another run for the latest.
    pub fn create_sandbox(&self) -> Result<SandboxId> {
        create_private(&self.state.join("sandboxes"))?;
        let latest: PathBuf = self.state.join("latest");
        let name = |path: PathBuf| Some(SandboxId(path.file_name()?.to_str()?.to_owned()));
        let previous: Option<SystemTime> = fs::read_link(&latest).ok().and_then(name).and_then(|id| id.time());
        let mut time: SystemTime = SystemTime::now().max(previous.map_or(SystemTime::UNIX_EPOCH, |time| time + STEP));
        loop {
            let id: SandboxId = SandboxId::at(time);
            let path: PathBuf = self.sandbox(&id);
            match DirBuilder::new().mode(0o700).create(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => time += STEP,
                Err(error) => return Err(error).with_context(|| format!("cannot make {}", Escaped::new(&path))),
                Ok(()) => {
                    // A run that starts at the same moment may win, and its name serves as well.
                    let _ = fs::remove_file(&latest);
                    let _ = symlink(Path::new("sandboxes").join(&id.0), &latest);
                    return Ok(id);
                }
            }
        }
    }

    /// Forgets a run whose command never started.
    pub fn discard_sandbox(&self, id: &SandboxId) {
        let _ = fs::remove_dir_all(self.sandbox(id));
    }

    /// Every recorded run, oldest first.
    pub fn sandboxes(&self) -> Result<Vec<SandboxId>> {
        let path: PathBuf = self.state.join("sandboxes");
        let entries: fs::ReadDir = match fs::read_dir(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.with_context(|| format!("cannot list {}", Escaped::new(&path)))?,
        };
        let mut ids: Vec<SandboxId> = entries
            .map(|entry| Ok(SandboxId(entry?.file_name().to_string_lossy().into_owned())))
            .collect::<io::Result<_>>()?;
        ids.sort();
        Ok(ids)
    }

    /// The run whose id is or ends with `name`; with no name, the latest.
    pub fn find_sandbox(&self, name: Option<&str>) -> Result<SandboxId> {
        let mut ids: Vec<SandboxId> = self.sandboxes()?;
        let Some(name) = name else {
            return ids.pop().context("no sandbox has run yet; start one with `syshold run -- COMMAND`");
        };
        ids.retain(|id| id.0.ends_with(name));
        match ids.len() {
            1 => Ok(ids.remove(0)),
            0 => bail!("no sandbox is named `{}`", Escaped::new(name)),
            count => bail!("`{}` names {count} sandboxes; give more of the id", Escaped::new(name)),
        }
    }
}

/// Makes a directory and its missing parents, closed to other users.
pub fn create_private(path: &Path) -> Result<()> {
    let created: io::Result<()> = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| format!("cannot make {}", Escaped::new(path)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sandbox_is_found_by_the_end_of_its_id_or_as_the_latest() {
        let home = tempfile::tempdir().unwrap();
        let dirs = Dirs::under(home.path());
        assert!(dirs.find_sandbox(None).is_err());
        let (first, second) = (dirs.create_sandbox().unwrap(), dirs.create_sandbox().unwrap());
        assert_eq!(dirs.find_sandbox(None).unwrap(), second);
        assert_eq!(dirs.find_sandbox(Some(&first.as_str()[9..])).unwrap(), first);
        assert!(dirs.find_sandbox(Some("")).is_err());
        assert!(dirs.find_sandbox(Some("../..")).is_err());
    }
}
