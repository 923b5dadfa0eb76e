//! Reading a policy file and those that it extends.

use std::{
    borrow::Cow,
    fmt,
    fs::{File, OpenOptions},
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nix::fcntl::{self, FcntlArg, OFlag};
use toml::Spanned;

use super::{
    builtin,
    diagnostic::{self, Fault},
    document::Document,
};
use crate::text::Escaped;

const SIZE_LIMIT: u64 = 1024 * 1024;
/// The most `extends` that may lead from a file to another on disk.
const DEPTH_LIMIT: usize = 16;
/// The most files in one layer.
const FILE_LIMIT: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Builtin(&'static str),
    /// With its symlinks resolved, where it has a path.
    File(PathBuf),
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Builtin(name) => write!(formatter, "built-in {name}"),
            Self::File(path) => Escaped::new(path).fmt(formatter),
        }
    }
}

/// The text of a policy, with no BOM and no CRLF.
#[derive(Clone, Debug)]
pub struct Source {
    pub origin: Origin,
    pub text: Cow<'static, str>,
}

impl Source {
    pub fn builtin(name: &str) -> Option<Self> {
        builtin::find(name).map(|(name, text)| Self { origin: Origin::Builtin(name), text: text.into() })
    }

    /// A built-in policy, or else a file.
    pub fn named(name: &Path) -> Result<Self> {
        match name.to_str().and_then(Self::builtin) {
            Some(source) => Ok(source),
            None => Self::read(name)?.with_context(|| format!("the policy {} does not exist", Escaped::new(name))),
        }
    }

    /// Reads a file that the user named, which may be a pipe.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        open(path, OFlag::empty())?.map(|file| Self::from_file(file, path)).transpose()
    }

    /// Reads a file that anyone may have planted. A symlink could make an error quote one of the user's own files.
    pub fn read_planted(path: &Path) -> Result<Option<Self>> {
        let not_regular = || format!("{} is not a regular file; remove it, or put a policy there", Escaped::new(path));
        ensure!(path.symlink_metadata().ok().is_none_or(|metadata| metadata.is_file()), not_regular());
        let Some(file) = open(path, OFlag::O_NOFOLLOW)? else { return Ok(None) };
        ensure!(file.metadata()?.is_file(), not_regular());
        Self::from_file(file, path).map(Some)
    }

    fn from_file(file: File, path: &Path) -> Result<Self> {
        let name: Escaped<'_> = Escaped::new(path);
        let mut bytes: Vec<u8> = Vec::new();
        file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes).with_context(|| format!("cannot read the policy {name}"))?;
        ensure!(bytes.len() as u64 <= SIZE_LIMIT, "the policy {name} is larger than 1 MiB; split it with `extends`");
        let text: &str = str::from_utf8(&bytes).map_err(|error| {
            let at: usize = error.valid_up_to();
            Fault::new(at..at, "this is not UTF-8", "save the file as UTF-8")
                .report(&name.to_string(), &String::from_utf8_lossy(&bytes))
        })?;
        Ok(Self {
            origin: Origin::File(path.canonicalize().unwrap_or_else(|_| path.to_owned())),
            text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n").into(),
        })
    }

    pub fn path(&self) -> Option<&Path> {
        match &self.origin {
            Origin::File(path) => Some(path),
            Origin::Builtin(_) => None,
        }
    }

    fn report(&self, fault: &Fault) -> anyhow::Error {
        fault.report(&self.origin.to_string(), &self.text)
    }
}

/// Opens a file if it is there. A FIFO with no writer reads as empty.
fn open(path: &Path, flags: OFlag) -> Result<Option<File>> {
    let flags: OFlag = flags | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    let file: File = match OpenOptions::new().read(true).custom_flags(flags.bits()).open(path) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        opened => opened.with_context(|| format!("cannot open the policy {}", Escaped::new(path)))?,
    };
    fcntl::fcntl(&file, FcntlArg::F_SETFL(OFlag::empty()))?;
    Ok(Some(file))
}

/// A file, parsed.
#[derive(Debug)]
pub struct Part {
    pub source: Source,
    pub document: Document,
    /// Where its relative paths start, if that is a directory above the workspace.
    pub base: Option<PathBuf>,
}

impl Part {
    /// The line on which each rule starts.
    pub fn rule_lines(&self) -> Vec<usize> {
        let advance = |(line, counted): &mut (usize, usize), start: usize| {
            *line += self.source.text[*counted..start.max(*counted)].matches('\n').count();
            *counted = start.max(*counted);
            Some(*line)
        };
        self.document.rule.iter().map(|rule| rule.span().start).scan((1, 0), advance).collect()
    }
}

/// What a file's `extends` may bring in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Anything; and a file with no `extends` extends the default policy.
    Implied,
    /// Anything that it names.
    Named,
    /// Built-in policies. Paths are passed over.
    Builtins,
}

/// Files in the order in which they apply: each after those that it extends, and once only.
pub struct Stack<'a> {
    pub parts: Vec<Part>,
    home: &'a Path,
    reach: Reach,
    /// The files whose `extends` are being followed.
    trail: Vec<Origin>,
}

impl<'a> Stack<'a> {
    pub fn new(home: &'a Path, reach: Reach) -> Self {
        Self { parts: Vec::new(), home, reach, trail: Vec::new() }
    }

    pub fn has(&self, origin: &Origin) -> bool {
        self.parts.iter().any(|part| part.source.origin == *origin)
    }

    /// Takes over files that were read elsewhere.
    pub fn adopt(&mut self, parts: Vec<Part>) {
        for part in parts {
            if !self.has(&part.source.origin) {
                self.parts.push(part);
            }
        }
    }

    pub fn push(&mut self, source: Source) -> Result<()> {
        if self.has(&source.origin) {
            return Ok(());
        }
        let document: Document = Document::parse(&source.text).map_err(|fault| source.report(&fault))?;
        if document.extends.is_none() && self.reach == Reach::Implied && source.path().is_some() {
            self.push(Source::named(Path::new(builtin::DEFAULT))?)?;
        }
        self.trail.push(source.origin.clone());
        for name in document.extends.iter().flatten() {
            if let Some(base) = self.find(name, &source).map_err(|fault| source.report(&fault))? {
                self.push(base)?;
            }
        }
        self.trail.pop();
        self.parts.push(Part { source, document, base: None });
        Ok(())
    }

    /// Puts a built-in policy after the others and before the files that follow them, which may thus override it.
    pub fn push_over_builtins(&mut self, source: Source) -> Result<()> {
        let place: usize = self.parts.iter().rposition(|part| part.source.path().is_none()).map_or(0, |last| last + 1);
        self.insert(place, source)
    }

    pub fn insert(&mut self, place: usize, source: Source) -> Result<()> {
        let end: usize = self.parts.len();
        self.push(source)?;
        self.parts[place..].rotate_left(end - place);
        Ok(())
    }

    /// Reads what an entry of `extends` names. A path is relative to the file that has it.
    fn find(&self, entry: &Spanned<String>, from: &Source) -> Result<Option<Source>, Fault> {
        let name: &str = entry.get_ref();
        let fault = |problem: &str, mend: &str| Fault::new(entry.span(), problem, mend);
        let builtin: Option<Source> = Source::builtin(name);
        if builtin.is_some() || self.reach == Reach::Builtins && name.contains(['/', '.']) {
            return Ok(builtin);
        }
        if self.trail.len() > DEPTH_LIMIT {
            return Err(fault(
                &format!("the chain of `extends` is deeper than {DEPTH_LIMIT}"),
                "merge some of its files",
            ));
        }
        if self.parts.len() >= FILE_LIMIT {
            return Err(fault(&format!("`extends` brings in more than {FILE_LIMIT} files"), "merge some of them"));
        }
        let path: PathBuf = match name.strip_prefix("~/") {
            Some(rest) => self.home.join(rest),
            None => from.path().and_then(Path::parent).unwrap_or(Path::new("/")).join(name),
        };
        let found: Result<Option<Source>> = if name.contains(['/', '.']) { Source::read(&path) } else { Ok(None) };
        match found {
            Ok(Some(base)) if self.trail.contains(&base.origin) => {
                Err(fault(&format!("`extends` makes a cycle back to {}", base.origin), "take this entry out"))
            }
            Ok(Some(base)) => Ok(Some(base)),
            Ok(None) if name.contains(['/', '.']) => {
                Err(fault(&format!("{} does not exist", path.display()), "a path here is relative to this file"))
            }
            Ok(None) => Err(fault(
                &format!("no built-in policy is called `{name}`"),
                &format!("{} (a file is written `./{name}`)", diagnostic::suggest(name, &builtin::names())),
            )),
            Err(error) => Err(fault(&format!("{error:#}"), "mend that file, or take this entry out")),
        }
    }
}
