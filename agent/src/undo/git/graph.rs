//! Questions about a repository's history.
//!
//! The system's git answers them, but never in the repository itself, whose configuration a sandbox may have written.
//! It runs in an empty git directory of ours that borrows the objects.

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::{
    state::Dirs,
    workspace::{self, Format},
};

/// Not the user's own, which may lead into the workspace.
const SEARCH_PATH: &str = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin";
/// A FIFO among the objects would stall git for ever.
const TIME_LIMIT: Duration = Duration::from_secs(60);
const OUTPUT_LIMIT: u64 = 256 << 20;
const POLL: Duration = Duration::from_millis(1);

pub struct Graph {
    scratch: TempDir,
    git_dir: PathBuf,
}

impl Graph {
    pub fn new(dirs: &Dirs, git_dir: &Path) -> Result<Self> {
        let scratch = tempfile::Builder::new().prefix("git-").tempdir_in(&dirs.state)?;
        let at = |name: &str| scratch.path().join(name);
        ["refs", "objects/info"].iter().try_for_each(|name| fs::create_dir_all(at(name)))?;
        let format = if super::id_size(git_dir) == 32 { "sha256" } else { "sha1" };
        let config = "[core]\nrepositoryformatversion = 1\nbare = true\ncommitGraph = false\n";
        fs::write(at("config"), format!("{config}[extensions]\nobjectformat = {format}\n"))?;
        fs::write(at("HEAD"), "ref: refs/heads/none\n")?;
        fs::write(at("objects/info/alternates"), "../borrowed\n")?;
        symlink(git_dir.join("objects"), at("borrowed"))?;
        symlink(git_dir.join("shallow"), at("shallow"))?;
        Ok(Self { scratch, git_dir: git_dir.to_owned() })
    }

    /// Lets git see a file that undo is about to bring back.
    pub fn add(&self, name: &Path, content: &mut dyn Read) -> io::Result<()> {
        let path = self.scratch.path().join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        io::copy(content, &mut File::create(path)?).map(drop)
    }

    pub fn has_all(&self, ids: &BTreeSet<String>) -> Result<bool> {
        Ok(ids.is_empty() || !self.run(&["cat-file", "--batch-check"], &lines(ids))?.contains("missing"))
    }

    /// The commits that are reachable from `these` and not from `others`.
    pub fn only_reachable_from(&self, these: &BTreeSet<String>, others: &BTreeSet<String>) -> Result<Vec<String>> {
        let excluded = others.iter().map(|id| format!("^{id}\n"));
        let input: String = these.difference(others).map(|id| format!("{id}\n")).chain(excluded).collect();
        Ok(self.run(&["rev-list", "--ignore-missing", "--stdin"], &input)?.lines().map(str::to_owned).collect())
    }

    /// The newest commits that these reach. It is git's word, and git believes a forged object.
    pub fn ancestry(&self, tips: &BTreeSet<String>, most: usize) -> Result<BTreeSet<String>> {
        let listed = self.run(&["rev-list", "--ignore-missing", &format!("-{most}"), "--stdin"], &lines(tips))?;
        Ok(listed.lines().map(str::to_owned).collect())
    }

    /// The contents of those objects that are there, and that hash to their names.
    pub fn objects(&self, ids: &BTreeSet<String>) -> Result<HashMap<String, Vec<u8>>> {
        let output = self.output(&["cat-file", "--batch"], &lines(ids))?;
        let (mut rest, mut objects) = (output.as_slice(), HashMap::new());
        while let Some(end) = rest.iter().position(|byte| *byte == b'\n') {
            let head = str::from_utf8(&rest[..end])?;
            rest = &rest[end + 1..];
            let [id, kind, size] = head.split(' ').collect::<Vec<&str>>()[..] else { continue };
            let (content, after) = rest.split_at_checked(size.parse()?).context("git's output is cut short")?;
            let format = if id.len() == 2 * Format::Sha256.id_size() { Format::Sha256 } else { Format::Sha1 };
            if hex::encode(format.digest(format!("{kind} {size}\0").as_bytes(), content)?) == id {
                objects.insert(id.to_owned(), content.to_vec());
            }
            rest = after.get(1..).unwrap_or_default();
        }
        Ok(objects)
    }

    /// Whether an object came with one of the files `own`. A pack counts if `trusts_packs`, and no other file has it.
    pub fn is_own(&self, id: &str, own: &BTreeSet<PathBuf>, trusts_packs: bool) -> bool {
        let Some(bytes) = hex::decode(id).ok().filter(|bytes| !bytes.is_empty()) else { return false };
        let loose = PathBuf::from(format!("objects/{}/{}", &id[..2], &id[2..]));
        let mut holders = [self.scratch.path(), &self.git_dir].into_iter().flat_map(|top| {
            let packs = fs::read_dir(top.join("objects/pack")).into_iter().flatten().flatten();
            let packs = packs.map(|entry| Path::new("objects/pack").join(entry.file_name()));
            let lists = |name: &PathBuf| {
                name.extension() == Some("idx".as_ref())
                    && workspace::pack_index_lists(&top.join(name), &bytes).unwrap_or(true)
            };
            packs.filter(lists).chain(top.join(&loose).exists().then(|| loose.clone())).collect::<Vec<PathBuf>>()
        });
        own.contains(&loose)
            || (trusts_packs
                && holders.next().is_some_and(|first| own.contains(&first))
                && holders.all(|name| own.contains(&name)))
    }

    fn run(&self, arguments: &[&str], input: &str) -> Result<String> {
        Ok(String::from_utf8(self.output(arguments, input)?)?)
    }

    fn output(&self, arguments: &[&str], input: &str) -> Result<Vec<u8>> {
        let [stdin, stdout] = ["input", "output"].map(|name| self.scratch.path().join(name));
        fs::write(&stdin, input)?;
        let mut git = Command::new("git");
        git.args(arguments).current_dir(self.scratch.path()).env_clear();
        git.envs([("PATH", SEARCH_PATH), ("GIT_DIR", "."), ("GIT_CONFIG_NOSYSTEM", "1"), ("LC_ALL", "C")]);
        git.stdin(File::open(stdin)?).stdout(File::create(&stdout)?).stderr(Stdio::null());
        let (mut child, start) = (git.spawn().context("cannot run git")?, Instant::now());
        while start.elapsed() < TIME_LIMIT && fs::metadata(&stdout)?.len() < OUTPUT_LIMIT {
            if let Some(status) = child.try_wait()? {
                ensure!(status.success(), "`git {}` failed", arguments[0]);
                return Ok(fs::read(stdout)?);
            }
            thread::sleep(POLL);
        }
        child.kill().and_then(|()| child.wait())?;
        bail!("`git {}` took more than {} seconds or {} MiB", arguments[0], TIME_LIMIT.as_secs(), OUTPUT_LIMIT >> 20)
    }
}

fn lines(ids: &BTreeSet<String>) -> String {
    ids.iter().map(|id| format!("{id}\n")).collect()
}
