//! Quick work on paths. Those that are compared must be *tidy*: they have no `.` and no doubled slash.
//!
//! [`Path::starts_with`] and its like parse both paths each time, and one verdict asks of hundreds.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    env,
    ffi::OsStr,
    fs::Metadata,
    ops::Bound,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Component, Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2},
};

/// The files of this name in the directories of `search`, which is written as `PATH` is.
pub fn programs<'a>(name: &'a Path, search: &'a OsStr) -> impl Iterator<Item = PathBuf> + 'a {
    env::split_paths(search)
        .map(move |directory| Path::new(".").join(directory).join(name))
        .filter(|file| file.is_file())
}

/// The first of them on this process's `PATH`.
pub fn find_program(name: impl AsRef<Path>) -> Option<PathBuf> {
    programs(name.as_ref(), &env::var_os("PATH")?).next()
}

pub fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

/// The keys at and below `top`.
pub fn keys_below<T>(map: &BTreeMap<PathBuf, T>, top: &Path) -> Vec<PathBuf> {
    let later = map.range::<Path, _>((Bound::Included(top), Bound::Unbounded)).map(|(path, _)| path);
    later.take_while(|path| path.starts_with(top)).cloned().collect()
}

/// As [`Path::strip_prefix`].
pub fn below<'a>(path: &'a Path, top: &Path) -> Option<&'a Path> {
    let (path, top) = (path.as_os_str().as_bytes(), top.as_os_str().as_bytes());
    match path.strip_prefix(top.strip_suffix(b"/").unwrap_or(top))? {
        rest @ [] | [b'/', rest @ ..] => Some(OsStr::from_bytes(rest).as_ref()),
        _ => None,
    }
}

/// As [`Path::starts_with`].
pub fn is_within(path: &Path, top: &Path) -> bool {
    below(path, top).is_some()
}

/// The components, less the root.
pub fn names(path: &Path) -> impl DoubleEndedIterator<Item = &OsStr> {
    path.as_os_str().as_bytes().split(|&byte| byte == b'/').filter(|name| !name.is_empty()).map(OsStr::from_bytes)
}

pub fn tidy(path: &Path) -> Cow<'_, Path> {
    let mut names = path.as_os_str().as_bytes().split(|&byte| byte == b'/').skip(1);
    if names.any(|name| matches!(name, b"" | b".")) { Cow::Owned(path.components().collect()) } else { path.into() }
}

/// `Some` if an absolute path is already resolved as far as it exists, with a handle if all of it does.
///
/// The kernel says so in one call, where `canonicalize` makes one for each component, and a policy has hundreds of paths.
pub fn open_resolved(path: &Path) -> Option<Option<OwnedFd>> {
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    let is_plain = path.is_absolute() && !path.components().any(|component| component == Component::ParentDir);
    match is_plain.then(|| openat2(AT_FDCWD, path, how))? {
        Ok(handle) => Some(Some(handle)),
        Err(errno) => (errno == Errno::ENOENT).then_some(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn once_tidy_paths_compare_as_the_standard_library_has_it() {
        let paths = ["/", "/a", "/a/", "/ab", "/a/b", "/a//b", "/a/./b/.", "/a/b/c", "/a/.b", "/a/../b"].map(Path::new);
        for (path, top) in paths.into_iter().flat_map(|path| paths.map(|top| (path, top))) {
            assert_eq!(below(&tidy(path), &tidy(top)), path.strip_prefix(top).ok(), "{path:?} in {top:?}");
            assert!(names(&tidy(path)).eq(path.iter().skip(1)));
        }
    }
}
