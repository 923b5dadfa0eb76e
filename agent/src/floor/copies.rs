//! Copies of settings files on disk, for a gate that cannot hand one over. A variable leads each tool to its own.

use std::{
    ffi::OsString,
    fs,
    io::{self, Write},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::symlink,
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use syshold_core::{
    copies::{Pointer, SettingsFile},
    untrusted::Cached,
};
use tempfile::NamedTempFile;

use crate::{state, text::Escaped};

/// Dropping it removes them.
#[derive(Default)]
pub struct Copies {
    directory: PathBuf,
    /// The sandbox's, as it would be without them.
    environment: Vec<(OsString, OsString)>,
    copies: Vec<Copy>,
}

struct Copy {
    original: SettingsFile,
    path: PathBuf,
    header: Vec<u8>,
    variable: (OsString, OsString),
    written: Cached<()>,
}

impl Copies {
    /// Makes them in `directory`. `roots` are all that the sandbox is granted, each with whether it may be written.
    pub fn make(
        files: &[SettingsFile],
        roots: &[(&Path, bool)],
        environment: &[(OsString, OsString)],
        directory: PathBuf,
    ) -> Result<Self> {
        let mut made = Self { directory, environment: environment.to_vec(), copies: Vec::new() };
        for file in files.iter().filter(|file| file.is_withheld || !file.hides_tokens && file.named.is_file()) {
            let is_reached = |(root, writes): &(&Path, bool)| file.path.starts_with(root) && (*writes || root.is_dir());
            let is_free = |it: &&Pointer| made.copies.iter().all(|copy| copy.variable.0 != it.variable);
            if let Some(pointer) = file.pointer.as_ref().filter(is_free).filter(|_| !roots.iter().any(is_reached)) {
                let added = made.add(file, pointer, roots);
                added.with_context(|| format!("cannot make a copy of {}", Escaped::new(&file.named)))?;
            }
        }
        made.refresh()?;
        Ok(made)
    }

    fn add(&mut self, file: &SettingsFile, pointer: &Pointer, roots: &[(&Path, bool)]) -> Result<()> {
        let value = self.environment.iter().find(|(name, _)| *name == pointer.variable).map(|(_, value)| value.clone());
        let path = match &pointer.place {
            // The user's own settings are there.
            Some(place) if value.is_some() || place.exists() && !marker(place).exists() => return Ok(()),
            // A link there may be the sandbox's, so the marker is never opened through one.
            Some(place) => {
                NamedTempFile::new_in(place.parent().unwrap_or(place))?.persist(marker(place)).map(|_| place.clone())?
            }
            None => self.stage(&file.named, roots)?,
        };
        let include = pointer.git_include.iter().filter(|other| value.is_none() && **other != file.named);
        let header =
            include.flat_map(|other| [b"[include]\n\tpath = \"", other.as_os_str().as_bytes(), b"\"\n"].concat());
        let variable = (pointer.variable.clone(), fill(&pointer.template, &path, value.clone().unwrap_or_default()));
        let (original, written) = (file.clone(), Cached::default());
        self.copies.push(Copy { original, header: header.collect(), path, variable, written });
        Ok(())
    }

    /// A directory that has the name of the original's, and links to what is granted in it, for relative paths.
    fn stage(&self, original: &Path, roots: &[(&Path, bool)]) -> Result<PathBuf> {
        let (home, name) = original.parent().zip(original.file_name()).context("it has no name")?;
        let directory = self.directory.join(self.copies.len().to_string()).join(home.file_name().unwrap_or_default());
        state::create_private(&directory)?;
        let mut beside: Vec<_> =
            roots.iter().filter_map(|(root, _)| root.strip_prefix(home).ok()?.iter().next()).collect();
        beside.sort();
        beside.dedup();
        for other in beside.into_iter().filter(|other| *other != name && home.join(other).exists()) {
            symlink(home.join(other), directory.join(other))?;
        }
        Ok(directory.join(name))
    }

    pub fn variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        self.copies.iter().map(|copy| copy.variable.clone())
    }

    /// The files that have a copy and cannot be read themselves.
    pub fn withheld(&self) -> impl Iterator<Item = &PathBuf> {
        self.copies.iter().filter(|copy| copy.original.is_withheld).map(|copy| &copy.original.named)
    }

    /// Writes anew those whose original has changed. A failure is reported once.
    pub fn refresh(&mut self) -> Result<()> {
        for Copy { original, path, header, written, .. } in &mut self.copies {
            let mut outcome = Ok(());
            written.get(&original.named, || outcome = write(original, header, path));
            outcome.with_context(|| format!("cannot make a copy of {}", Escaped::new(&original.named)))?;
        }
        Ok(())
    }
}

impl Drop for Copies {
    fn drop(&mut self) {
        if !self.copies.is_empty() {
            let _ = fs::remove_dir_all(&self.directory);
        }
    }
}

/// Says that the file at `place` is a copy of ours.
fn marker(place: &Path) -> PathBuf {
    place.with_added_extension("syshold-copy")
}

fn write(original: &SettingsFile, header: &[u8], path: &Path) -> io::Result<()> {
    let content = match original.content() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        content => content?,
    };
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(&[header, content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&content)].concat())?;
    Ok(file.persist(path).map(drop)?)
}

fn fill(template: &str, copy: &Path, value: OsString) -> OsString {
    let places = ["file}", "directory}", "parent}"].into_iter().zip(copy.ancestors().map(Path::as_os_str));
    let fields: Vec<_> = places.chain([("value}", value.as_os_str())]).collect();
    let pieces = template.split('{').map(|piece| {
        let filled = fields.iter().find_map(|(key, text)| Some([text.as_bytes(), piece.strip_prefix(key)?.as_bytes()]));
        filled.map_or(piece.into(), |parts| parts.concat())
    });
    OsString::from_vec(pieces.flatten().collect())
}
