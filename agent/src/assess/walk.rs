//! A bounded walk of a tree that the sandbox controls.

use std::{
    ffi::{OsStr, OsString},
    fs, io,
    time::Instant,
};

use super::inspector::Inspector;
use crate::call::Object;

const ENTRY_LIMIT: usize = 500_000;
/// Each level holds a descriptor and a stack frame.
const DEPTH_LIMIT: usize = 1024;

pub struct Walk<'a> {
    inspector: &'a Inspector<'a>,
    entries_left: usize,
    deadline: Option<Instant>,
    /// False once a limit or an unreadable directory has hidden something.
    pub is_complete: bool,
}

impl<'a> Walk<'a> {
    pub fn new(inspector: &'a Inspector<'a>, deadline: Option<Instant>) -> Self {
        Self { inspector, entries_left: ENTRY_LIMIT, deadline, is_complete: true }
    }

    /// Shows `visit` what is below a directory, in order of name, and enters those for which it returns true.
    pub fn below(&mut self, directory: &Object, visit: &mut dyn FnMut(&Object) -> bool) {
        self.descend(directory, DEPTH_LIMIT, visit);
    }

    fn descend(&mut self, directory: &Object, depth_left: usize, visit: &mut dyn FnMut(&Object) -> bool) {
        let Some(names) = self.list(directory).ok().filter(|_| depth_left > 0) else {
            self.is_complete = false;
            return;
        };
        for name in names {
            if self.deadline.is_some_and(|deadline| Instant::now() > deadline) {
                self.is_complete = false;
                return;
            }
            match self.open(directory, &name) {
                Ok(child) if visit(&child) && child.metadata.is_dir() => self.descend(&child, depth_left - 1, visit),
                Err(error) if error.kind() != io::ErrorKind::NotFound => self.is_complete = false,
                _ => {}
            }
        }
    }

    fn list(&mut self, directory: &Object) -> io::Result<Vec<OsString>> {
        let mut entries: fs::ReadDir = fs::read_dir(directory.pinned_path())?;
        let listed = entries.by_ref().take(self.entries_left).map(|entry| Ok(entry?.file_name()));
        let mut names: Vec<OsString> = listed.collect::<io::Result<_>>()?;
        self.entries_left -= names.len();
        self.is_complete &= entries.next().is_none();
        names.sort_unstable();
        Ok(names)
    }

    fn open(&self, directory: &Object, name: &OsStr) -> io::Result<Object> {
        directory.child(name).map(|child| Object { own: self.inspector.is_own(&child.handle), ..child })
    }
}
