//! A guarded file while it is being written. It is set aside before its first byte, and gets its name back only once its
//! bytes are known or allowed.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File},
    hash::{BuildHasher, RandomState},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    time::{Duration, Instant, SystemTime},
};

use nix::{
    fcntl::{self, AtFlags, OFlag},
    sys::stat::{self, Mode},
    unistd::{self, UnlinkatFlags},
};
use syshold_core::paths::is_same_file;

use crate::{
    assess::Contents,
    call::{Call, Entry, Object},
    undo,
};

/// A verdict that no call has come back for in this time is of no use to one.
const OPEN_PATIENCE: Duration = Duration::from_secs(10);

/// How far the clock that stamps files can lag.
const TICK: Duration = Duration::from_millis(10);

pub struct Stage {
    pub entry: Entry,
    /// What has the name until this file is through.
    pub old: Option<Contents>,
    /// The call has emptied the old file, as against making a new one.
    overwrites: bool,
    file: Option<Object>,
    aside: Option<OsString>,
    since: Instant,
}

impl Stage {
    /// Readies the file of an open that is about to be released. `displaced` is what was last deleted at its path.
    pub fn begin(call: &Call, displaced: Option<Contents>) -> io::Result<Self> {
        let stage = |entry: Entry, old: Option<Contents>, file: Option<Object>| Self {
            entry,
            old,
            overwrites: file.is_some(),
            file,
            aside: None,
            since: Instant::now(),
        };
        match call {
            Call::Create { entry, .. } => Ok(stage(entry.clone(), displaced, None)),
            Call::Write { file } => {
                let old = Contents::of(file).ok_or(io::ErrorKind::FileTooLarge)?;
                let (directory, name) = file.path.parent().zip(file.path.file_name()).ok_or(io::ErrorKind::NotFound)?;
                let entry = Entry { directory: Object::at(directory, false)?, name: name.to_owned() };
                File::options().write(true).truncate(true).open(file.pinned_path())?;
                Ok(stage(entry, Some(old), Some(file.clone())))
            }
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    pub fn is(&self, other: &Object) -> bool {
        self.file.as_ref().map_or_else(|| other.path == self.entry.path(), |file| is_same(file, other))
    }

    pub fn is_aside(&self) -> bool {
        self.aside.is_some()
    }

    pub fn set_aside(&mut self) -> io::Result<()> {
        let file = self.child(&self.entry.name).ok().filter(|it| self.is(it)).ok_or(io::ErrorKind::NotFound)?;
        let aside = OsString::from(format!(".syshold-{:016x}", RandomState::new().hash_one(())));
        self.rename(&self.entry.name, &aside)?;
        (self.file, self.aside) = (Some(file), Some(aside));
        if self.overwrites { self.put_old_back() } else { Ok(()) }
    }

    /// How long the first write must wait. Git notes the second in which it wrote a file, and takes a later change time
    /// for somebody's edit, so the move back has to come within that second.
    pub fn pause(&self) -> Duration {
        pause(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), self.since.elapsed())
    }

    /// Whether nothing more will be written. A file that is still in place has not been written at all, and may not have
    /// been opened yet, unless its caller `has_moved_on`.
    pub fn is_closed(&self, has_moved_on: bool) -> bool {
        let is_overdue = self.since.elapsed() > OPEN_PATIENCE;
        let file = self.file.clone().or_else(|| self.child(&self.entry.name).ok());
        (self.is_aside() || has_moved_on || is_overdue) && file.is_none_or(|file| undo::has_writer(&file) != Some(true))
    }

    /// The file with what it holds, if it is sure to stay so.
    pub fn finished(&self) -> Option<(&Object, Contents)> {
        let file = self.file.as_ref().filter(|file| undo::has_writer(file) == Some(false))?;
        let has_one_name =
            self.child(self.aside.as_ref()?).is_ok_and(|it| is_same(&it, file) && it.metadata.nlink() == 1);
        Some((file, Contents::of(file)?)).filter(|_| has_one_name)
    }

    /// What has the name now.
    pub fn occupant(&self) -> Option<Object> {
        self.child(&self.entry.name).ok()
    }

    /// Gives the file its name, if it still holds `judged` and nobody else has written there meanwhile.
    pub fn publish(&mut self, judged: &Contents) -> io::Result<()> {
        let is_whole = self.finished().is_some_and(|(_, contents)| contents == *judged);
        let is_free = self.occupant().is_none_or(|it| self.old.is_some() && Contents::of(&it) == self.old);
        if !(is_whole && is_free && is_in_place(&self.entry)) {
            return Err(io::Error::other("it has changed meanwhile"));
        }
        self.rename(self.aside.as_ref().ok_or(io::ErrorKind::NotFound)?, &self.entry.name)?;
        (self.aside, self.old) = (None, None);
        Ok(())
    }

    pub fn put_old_back(&self) -> io::Result<()> {
        self.old.as_ref().map_or(Ok(()), |old| put_back(&self.entry, old))
    }

    fn child(&self, name: &OsStr) -> io::Result<Object> {
        self.entry.directory.child(name)
    }

    fn rename(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        let directory = &self.entry.directory.handle;
        Ok(fcntl::renameat(directory, from, directory, to)?)
    }
}

/// Until the next second, if too little is left of this one. `so_far`, the time since the open, shows the machine's pace.
fn pause(now: Duration, so_far: Duration) -> Duration {
    let left = Duration::from_secs(1) - Duration::from_nanos(now.saturating_sub(TICK).subsec_nanos().into());
    if left < (4 * so_far).clamp(5 * TICK, 90 * TICK) { left } else { Duration::ZERO }
}

/// What was not published leaves no trace.
impl Drop for Stage {
    fn drop(&mut self) {
        if let Some(aside) = &self.aside {
            let _ = unistd::unlinkat(&self.entry.directory.handle, &**aside, UnlinkatFlags::NoRemoveDir);
        }
        let _ = self.put_old_back();
    }
}

/// Does nothing if the name is taken.
pub fn put_back(entry: &Entry, contents: &Contents) -> io::Result<()> {
    let (directory, name) = (&entry.directory.handle, entry.name.as_os_str());
    if stat::fstatat(directory, name, AtFlags::AT_SYMLINK_NOFOLLOW).is_ok() || !is_in_place(entry) {
        return Ok(());
    }
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let mut file = File::from(fcntl::openat(directory, name, flags, Mode::S_IRUSR)?);
    file.write_all(&contents.bytes)?;
    file.set_permissions(fs::Permissions::from_mode(contents.mode))
}

fn is_in_place(entry: &Entry) -> bool {
    fs::read_link(entry.directory.pinned_path()).is_ok_and(|path| path == entry.directory.path)
}

fn is_same(one: &Object, other: &Object) -> bool {
    is_same_file(&one.metadata, &other.metadata)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_waits_only_near_the_end_of_a_second() {
        let pause = |now, so_far| pause(Duration::from_millis(now), Duration::from_millis(so_far)).as_millis();
        assert_eq!([7_010, 7_500, 7_980, 8_005].map(|now| pause(now, 1)), [0, 0, 30, 5]);
        assert_eq!([7_050, 7_500].map(|now| pause(now, 60_000)), [0, 510]);
    }
}
