//! A git configuration file, as a flat list of settings.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs::File,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use crate::untrusted;

const SIZE_LIMIT: u64 = 1024 * 1024;
/// The most files that one configuration is followed into. It also ends a cycle.
const INCLUDE_LIMIT: usize = 32;
const PATH_KEYS: [&str; 7] = [
    "core.excludesfile",
    "core.attributesfile",
    "core.hookspath",
    "init.templatedir",
    "commit.template",
    "mailmap.file",
    "blame.ignorerevsfile",
];

#[derive(Debug, Default)]
pub struct Config(Vec<Setting>);

#[derive(Debug, PartialEq, Eq)]
pub struct Setting {
    /// `section.name` or `section.subsection.name`, with the section and the name in lower case.
    pub key: String,
    pub value: Vec<u8>,
}

impl Config {
    pub fn read(path: &Path) -> io::Result<Self> {
        Self::from_file(untrusted::open(path)?)
    }

    pub fn from_file(file: File) -> io::Result<Self> {
        Self::parse(&untrusted::read_all(file, SIZE_LIMIT)?)
    }

    fn parse(bytes: &[u8]) -> io::Result<Self> {
        let file =
            gix_config::File::from_bytes_no_includes(bytes, gix_config::file::Metadata::api(), Default::default())
                .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error.to_string()))?;
        let mut settings: Vec<Setting> = Vec::new();
        for section in file.sections() {
            let mut prefix: String = section.header().name().to_string().to_ascii_lowercase();
            if let Some(subsection) = section.header().subsection_name() {
                prefix = format!("{prefix}.{subsection}");
            }
            settings.extend(section.body().into_iter().map(|(name, value)| Setting {
                key: format!("{prefix}.{}", name.to_ascii_lowercase()),
                value: value.into(),
            }));
        }
        Ok(Self(settings))
    }

    /// These files and all that they include, whatever the condition. One that is missing is listed, and empty.
    pub fn with_includes(pending: Vec<PathBuf>, home: &Path) -> Vec<(PathBuf, Self)> {
        Self::with_includes_where(pending, home, |_| true)
    }

    /// The same, short of the files that are not `is_wanted` and of what those include.
    pub(crate) fn with_includes_where(
        mut pending: Vec<PathBuf>,
        home: &Path,
        is_wanted: impl Fn(&Path) -> bool,
    ) -> Vec<(PathBuf, Self)> {
        let mut files: Vec<(PathBuf, Self)> = Vec::new();
        while let Some(path) = pending.pop().filter(|_| files.len() < INCLUDE_LIMIT) {
            if !is_wanted(&path) {
                continue;
            }
            let config: Self = Self::read(&path).unwrap_or_default();
            let includes = config.0.iter().filter(|setting| setting.is_include());
            let directory: &Path = path.parent().unwrap_or(&path);
            pending.extend(includes.map(|setting| expand(OsStr::from_bytes(&setting.value), directory, home)));
            files.push((path, config));
        }
        files
    }

    pub fn values<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a OsStr> {
        self.0.iter().filter(move |setting| setting.key == key).map(|setting| OsStr::from_bytes(&setting.value))
    }

    /// The values of `section.SUBSECTION.name`, for any subsection.
    pub fn values_within<'a>(&'a self, section: &'a str, name: &'a str) -> impl Iterator<Item = &'a OsStr> {
        let is_wanted = move |key: &str| key.split('.').next() == Some(section) && key.rsplit('.').next() == Some(name);
        self.0.iter().filter(move |setting| is_wanted(&setting.key)).map(|setting| OsStr::from_bytes(&setting.value))
    }

    /// The references that the branches follow, where remotes are fetched in the usual way.
    pub fn upstreams(&self) -> BTreeSet<PathBuf> {
        let upstream = |setting: &Setting| {
            let branch = setting.key.strip_prefix("branch.")?.strip_suffix(".merge")?;
            let remote = Path::new("refs/remotes").join(self.values(&format!("branch.{branch}.remote")).last()?);
            Some(remote.join(OsStr::from_bytes(setting.value.strip_prefix(b"refs/heads/")?)))
        };
        self.0.iter().filter_map(upstream).collect()
    }

    /// The files and directories at fixed places that git reads because of these settings, includes aside.
    pub fn needed_paths(&self, home: &Path) -> impl Iterator<Item = PathBuf> {
        let values = PATH_KEYS.iter().flat_map(|key| self.values(key));
        values.map(move |value| expand(value, Path::new(""), home)).filter(|path| path.is_absolute())
    }

    /// Whether a setting that `matters` is here and was not in `before`.
    pub fn gains(&self, before: &Self, matters: impl Fn(&Setting) -> bool) -> bool {
        let known: std::collections::HashSet<(&str, &[u8])> =
            before.0.iter().map(|setting| (setting.key.as_str(), setting.value.as_slice())).collect();
        self.0.iter().any(|setting| matters(setting) && !known.contains(&(&setting.key, &setting.value)))
    }
}

impl Setting {
    fn is_include(&self) -> bool {
        self.key == "include.path" || (self.key.starts_with("includeif.") && self.key.ends_with(".path"))
    }
}

/// A path as git reads it from a value.
pub fn expand(value: &OsStr, base: &Path, home: &Path) -> PathBuf {
    Path::new(value).strip_prefix("~").map_or_else(|_| base.join(value), |rest| home.join(rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_named_as_git_names_them() {
        let text =
            "\u{feff}[Core]\r\n\tPAGER = \"le\\\nss\" ; why\r\n[filter \"Lfs\"] clean = x\n[diff.old]\ntextconv=y\n";
        let config = Config::parse(text.as_bytes()).unwrap();
        assert!(config.values("core.pager").eq(["less"]));
        assert!(config.values("filter.Lfs.clean").eq(["x"]));
        assert!(config.values("diff.old.textconv").eq(["y"]));
        assert!(Config::parse(b"[core\npager = x").is_err());
    }

    #[test]
    fn only_a_new_or_changed_setting_is_a_gain() {
        let gains = |before: &str, after: &str| {
            let [before, after] = [before, after].map(|text| Config::parse(text.as_bytes()).unwrap());
            after.gains(&before, |setting| setting.key == "core.pager")
        };
        assert!(gains("", "[core]\npager=a"));
        assert!(gains("[core]\npager=a", "[core]\npager=b"));
        assert!(!gains("[core]\npager=a", "[user]\nname=n\n[core]\n  pager = a"));
        assert!(!gains("[core]\npager=a", ""));
    }

    #[test]
    fn a_file_that_includes_itself_ends() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("config");
        std::fs::write(&path, "[includeIf \"gitdir:/\"]\npath = config\n").unwrap();
        assert_eq!(Config::with_includes(vec![path], directory.path()).len(), INCLUDE_LIMIT);
    }
}
