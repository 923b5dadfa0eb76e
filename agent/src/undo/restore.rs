//! Carries out a plan.
//!
//! Each step leaves its path as the run left it, absent, or as it was before. A plan made after an interruption
//! therefore picks up the rest.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io,
    os::unix::fs::{self as unix, DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::{
        stat::{self, Mode},
        time::TimeSpec,
    },
    unistd,
};

use super::{
    Limits, Recorder, disk,
    plan::{Plan, Step, observe},
    state::{Regular, State},
};
use crate::{
    call::Object,
    state::{Dirs, SandboxId},
    text::Escaped,
};

/// A new file has this name until it is whole. It is always the same, so that a second try clears up after the first.
const DRAFT: &str = ".syshold-undo-draft";

/// Lines are safe to print.
#[derive(Debug, Default)]
pub struct Report {
    pub done: usize,
    /// Directories that the run made, and that stay because of what else is in them.
    pub occupied: Vec<PathBuf>,
    pub failures: Vec<String>,
}

impl Plan {
    /// `id` names the undo itself. A step that fails is reported, and the others go on.
    pub(super) fn apply(&self, dirs: &Dirs, id: &SandboxId) -> Result<Report> {
        // A full store must not stand between a user and their files, nor push out the very run that is being undone.
        let mut recorder: Recorder = Recorder::open(dirs, id, Limits { size: u64::MAX, age: Duration::MAX })?;
        let mut report: Report = Report::default();
        let steps = self.steps.iter().filter(|step| !step.is_skipped);
        // All is saved first: a change by one name of a file would show under its others.
        let mut ready: Vec<&Step> = steps.filter(|step| report.check(step, prepare(step, &mut recorder))).collect();
        ready.reverse();
        ready.retain(|step| match clear(step) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty && step.before == State::Absent => {
                report.occupied.push(step.path.clone());
                false
            }
            cleared => report.check(step, cleared.map_err(Into::into)),
        });
        for step in ready.into_iter().rev() {
            report.done += usize::from(report.check(step, put_back(step, &recorder)));
        }
        recorder.close()?;
        Ok(report)
    }
}

impl Report {
    fn check(&mut self, step: &Step, outcome: Result<()>) -> bool {
        let describe = |error| format!("cannot {} {}: {error:#}", step.verb(), Escaped::new(&step.path));
        outcome.map_err(|error| self.failures.push(describe(error))).is_ok()
    }
}

fn prepare(step: &Step, recorder: &mut Recorder) -> Result<()> {
    let (present, state) = observe(&step.path, &[&step.now])?;
    ensure!(state.matches(&step.now), "it has changed since the plan was made");
    if let Some(sha256) = step.before.file().and_then(|file| file.sha256) {
        recorder.store.get(sha256)?;
    }
    recorder.save_path(&step.path, present.as_ref())
}

/// Removes what cannot be replaced in one move.
fn clear(step: &Step) -> io::Result<()> {
    let is_unwanted: bool = matches!(step.before, State::Absent | State::Special);
    if step.now == State::Absent || !(is_unwanted || step.before.is_directory() != step.now.is_directory()) {
        return Ok(());
    }
    let (directory, name) = place(&step.path)?;
    let path: PathBuf = directory.pinned_path().join(name);
    disk::insist(&directory, || if step.now.is_directory() { fs::remove_dir(&path) } else { fs::remove_file(&path) })
}

fn put_back(step: &Step, recorder: &Recorder) -> Result<()> {
    if matches!(step.before, State::Absent | State::Special) {
        return Ok(());
    }
    let (directory, name) = place(&step.path)?;
    let present: Option<Object> = disk::find(&step.path)?;
    let draft: PathBuf = directory.pinned_path().join(DRAFT);
    match (&step.before, &present) {
        (State::Directory(attributes), _) => {
            if present.is_none() {
                let path: PathBuf = directory.pinned_path().join(name);
                disk::insist(&directory, || fs::DirBuilder::new().mode(0o700).create(&path))?;
            }
            let made: Object = disk::child(&directory, name)?;
            ensure!(made.metadata.is_dir(), "something else has taken its place");
            Ok(attributes.apply(&made)?)
        }
        (State::File(file), Some(present)) if is_mended_in_place(file, present, &step.now) => {
            if !step.now.file().is_some_and(|now| now.has_content_of(file)) {
                let open = || File::options().write(true).truncate(true).open(present.pinned_path());
                io::copy(&mut content(file, recorder)?, &mut disk::insist(present, open)?)?;
            }
            Ok(file.attributes.apply(present)?)
        }
        _ => {
            let discard = || disk::insist(&directory, || fs::remove_file(&draft));
            let _ = discard();
            let replace = || -> Result<()> {
                make_draft(step, &directory, &draft, recorder)?;
                Ok(disk::insist(&directory, || fs::rename(&draft, directory.pinned_path().join(name)))?)
            };
            replace().inspect_err(|_| drop(discard()))
        }
    }
}

/// A file that had other names is rewritten, so that they get the old content too. One that has only gained other
/// names is replaced, so that they do not.
fn is_mended_in_place(file: &Regular, present: &Object, now: &State) -> bool {
    let has_content: bool = now.file().is_some_and(|now| now.has_content_of(file));
    let is_shared_as_before: bool = file.shared == Some(present.metadata.ino()) && present.metadata.nlink() > 1;
    present.metadata.is_file()
        && (is_shared_as_before || (has_content && (present.metadata.nlink() == 1 || file.sha256.is_none())))
}

fn make_draft(step: &Step, directory: &Object, draft: &Path, recorder: &Recorder) -> Result<()> {
    match &step.before {
        State::File(file) => {
            let create = || File::options().write(true).create_new(true).mode(0o600).open(draft);
            let mut copy: File = disk::insist(directory, create)?;
            io::copy(&mut content(file, recorder)?, &mut copy)?;
            // Content that replaces other content keeps the present time, or a build would not notice.
            if step.now.file().is_none() {
                stat::futimens(&copy, &TimeSpec::UTIME_OMIT, &TimeSpec::new(file.modified.0, file.modified.1))?;
            }
        }
        State::Symlink { target } => disk::insist(directory, || unix::symlink(target, draft))?,
        State::Fifo(_) => disk::insist(directory, || Ok(unistd::mkfifo(draft, Mode::S_IRUSR)?))?,
        State::Absent | State::Directory(_) | State::Special => bail!("it is not a file"),
    }
    let Some(attributes) = step.before.attributes() else { return Ok(()) };
    Ok(attributes.apply(&disk::child(directory, OsStr::new(DRAFT))?)?)
}

/// It was checked while the step was prepared.
fn content(file: &Regular, recorder: &Recorder) -> Result<File> {
    let path: PathBuf = recorder.store.path(file.sha256.context("its old content was not saved")?);
    File::open(path).context("its saved copy is missing")
}

fn place(path: &Path) -> io::Result<(Object, &OsStr)> {
    let directory: Option<Object> = path.parent().map(disk::find).transpose()?.flatten();
    let place = directory.filter(|directory| directory.metadata.is_dir()).zip(path.file_name());
    place.ok_or_else(|| io::Error::other("its directory is gone, or is no longer a directory"))
}
