//! A stand-in for a sandbox and its gate. It reports what a gate reports, and keeps quiet about the rest.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs::{self, File},
    io::{self, Write},
    os::{
        fd::BorrowedFd,
        unix::fs::{MetadataExt, PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, Mutex},
};

use anyhow::{Result, ensure};
use rustix::fs::{CWD, RenameFlags};
use tempfile::TempDir;

use crate::{
    audit::{Log, Record, Start},
    call::{Entry, Object},
    state::{Dirs, SandboxId},
    undo::{
        collect::DAY,
        state::{Inode, Stamp},
        *,
    },
};

/// Type and mode, with the content or the link's target.
pub type Snapshot = BTreeMap<PathBuf, String>;

/// For each file that the sandbox has written: whether it made it, and how it left it.
#[derive(Default)]
pub struct Gate(Mutex<HashMap<Inode, (bool, Stamp)>>);

impl Gate {
    fn look_up(&self, file: BorrowedFd<'_>) -> Option<bool> {
        let object = Object::new(PathBuf::new(), file.try_clone_to_owned().unwrap(), false).unwrap();
        let now = Stamp::of(Some(&object)).unwrap()?;
        let (is_own, then) = *self.0.lock().unwrap().get(&now.inode)?;
        (!object.metadata.is_file() || then.has_content_of(now)).then_some(is_own)
    }
}

impl Observer for Gate {
    fn is_own(&self, file: BorrowedFd<'_>) -> bool {
        self.look_up(file) == Some(true)
    }

    fn is_undisturbed(&self, file: BorrowedFd<'_>) -> bool {
        self.look_up(file).is_some()
    }

    fn is_disposable(&self, directory: &Path) -> bool {
        directory.ends_with("node_modules")
    }
}

pub struct Sandbox {
    pub dirs: Dirs,
    pub id: SandboxId,
    pub workspace: PathBuf,
    recorder: Option<Recorder>,
    gate: Arc<Gate>,
    /// In this step: the directories that are open to creations, the files that it made, and those that it may write.
    opened: HashSet<Inode>,
    made: HashSet<Inode>,
    writable: HashSet<Inode>,
    _home: TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        Self::with(u64::MAX, &[])
    }

    pub fn with(size: u64, agent_state: &[&str]) -> Self {
        let home = tempfile::tempdir().unwrap();
        let (dirs, workspace) = (Dirs::under(home.path()), home.path().canonicalize().unwrap().join("work"));
        fs::create_dir(&workspace).unwrap();
        let (id, gate) = (dirs.create_sandbox().unwrap(), Arc::new(Gate::default()));
        let mut log = Log::create(&dirs, &id).unwrap();
        let start = Start { workspace: workspace.clone(), ..Start::default() };
        log.append(Record::Start(start)).and_then(|()| log.flush()).unwrap();
        let agent_state = agent_state.iter().map(|name| workspace.join(name)).collect();
        let recorder = Recorder::start(&dirs, &id, Limits { size, age: 30 * DAY }, agent_state, gate.clone()).ok();
        let (opened, made, writable) = Default::default();
        Self { dirs, id, workspace, recorder, gate, opened, made, writable, _home: home }
    }

    pub fn recorder(&self) -> &Recorder {
        self.recorder.as_ref().unwrap()
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.workspace.join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// A boundary whose checkpoint is yet to come.
    pub fn boundary(&mut self) {
        self.recorder().begin_step("a command".into());
        self.drop_marks();
    }

    pub fn step(&mut self) {
        self.boundary();
        self.recorder().checkpoint().unwrap();
    }

    fn drop_marks(&mut self) {
        [&mut self.opened, &mut self.made, &mut self.writable].into_iter().for_each(HashSet::clear);
    }

    pub fn end(&mut self) -> Summary {
        self.recorder.take().unwrap().end().unwrap()
    }

    pub fn kill(&mut self) {
        self.recorder = None;
    }

    pub fn object(&self, name: impl AsRef<Path>) -> Result<Object> {
        let mut object = disk::find(&self.path(name))?.ok_or(io::Error::from(io::ErrorKind::NotFound))?;
        object.own = self.gate.is_own(std::os::fd::AsFd::as_fd(&object.handle));
        Ok(object)
    }

    fn entry(&self, name: &Path) -> Result<Entry> {
        let mut directory = self.object(name.parent().unwrap())?;
        directory.path = directory.path.iter().collect();
        ensure!(directory.metadata.is_dir());
        Ok(Entry { directory, name: name.file_name().unwrap().to_owned() })
    }

    fn is_free(&self, object: &Object) -> bool {
        object.own && self.made.contains(&Inode::of(object))
    }

    pub fn wrote(&self, name: impl AsRef<Path>, is_own: bool) {
        let stamp = Stamp::of(self.object(name).ok().as_ref()).unwrap().unwrap();
        self.gate.0.lock().unwrap().insert(stamp.inode, (is_own, stamp));
    }

    fn create(&mut self, name: &Path, make: impl FnOnce(PathBuf) -> io::Result<()>) -> Result<()> {
        let entry = self.entry(name)?;
        ensure!(self.object(name).is_err());
        let directory = Inode::of(&entry.directory);
        if !self.opened.contains(&directory) {
            self.recorder().record(&[Change::Opened(entry.directory.clone()), Change::Create(entry)])?;
        }
        make(self.path(name))?;
        self.wrote(name, true);
        let inode = Inode::of(&self.object(name)?);
        self.opened.extend([directory, inode]);
        self.made.insert(inode);
        Ok(())
    }

    /// Opens a file that is there, with the report that that takes.
    pub fn open(&mut self, name: impl AsRef<Path>, appends: bool) -> Result<File> {
        let object = self.object(name)?;
        ensure!(object.metadata.is_file());
        let is_marked = self.writable.contains(&Inode::of(&object))
            && object.metadata.nlink() == 1
            && self.gate.is_undisturbed(std::os::fd::AsFd::as_fd(&object.handle));
        if !is_marked && !self.is_free(&object) {
            let operation = if appends { Change::Append } else { Change::Write };
            self.recorder().record(&[operation(object.clone())])?;
            self.writable.extend((!appends).then(|| Inode::of(&object)));
        }
        Ok(File::options().write(true).append(appends).open(&object.path)?)
    }

    pub fn write(&mut self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
        let name = name.as_ref();
        let Ok(Object { own, .. }) = self.object(name) else {
            return self.create(name, |path| fs::write(path, content));
        };
        let mut file = self.open(name, false)?;
        file.set_len(0).and_then(|()| file.write_all(content.as_ref()))?;
        self.wrote(name, own);
        Ok(())
    }

    pub fn append(&mut self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
        let is_own = self.object(&name)?.own;
        self.open(&name, true)?.write_all(content.as_ref())?;
        self.wrote(name, is_own);
        Ok(())
    }

    /// As an editor or git does.
    pub fn replace(&mut self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
        let draft = name.as_ref().with_added_extension("lock");
        self.write(&draft, content)?;
        self.rename(draft, name)
    }

    pub fn mkdir(&mut self, name: impl AsRef<Path>) -> Result<()> {
        self.create(name.as_ref(), fs::create_dir)
    }

    pub fn symlink(&mut self, name: impl AsRef<Path>) -> Result<()> {
        self.create(name.as_ref(), |path| symlink("nowhere", path))
    }

    pub fn chmod(&mut self, name: impl AsRef<Path>, mode: u32) -> Result<()> {
        let object = self.object(name)?;
        ensure!(!object.metadata.is_symlink());
        if !self.is_free(&object) {
            self.recorder().record(&[Change::Attributes(object.clone())])?;
        }
        if object.metadata.is_file() && !object.own {
            self.wrote(&object.path, false);
        }
        Ok(fs::set_permissions(object.path, PermissionsExt::from_mode(mode))?)
    }

    pub fn remove(&mut self, name: impl AsRef<Path>) -> Result<()> {
        let object = self.object(&name)?;
        if object.metadata.is_dir() {
            disk::list(&object)?.iter().try_for_each(|child| self.remove(name.as_ref().join(child)))?;
        }
        if !self.is_free(&object) {
            self.recorder().record(&[Change::Delete(object.clone())])?;
        }
        if object.metadata.is_dir() { fs::remove_dir(&object.path) } else { fs::remove_file(&object.path) }?;
        self.forget(&object);
        Ok(())
    }

    fn forget(&mut self, gone: &Object) {
        if gone.metadata.is_dir() || gone.metadata.nlink() == 1 {
            self.gate.0.lock().unwrap().remove(&Inode::of(gone));
            for marks in [&mut self.opened, &mut self.made, &mut self.writable] {
                marks.remove(&Inode::of(gone));
            }
        }
    }

    /// It is reported even if it is bound to fail.
    pub fn rename(&mut self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        let (source, entry, victim) = (self.object(&from)?, self.entry(to.as_ref())?, self.object(&to).ok());
        let is_routine = !source.metadata.is_dir()
            && self.is_free(&source)
            && victim.as_ref().is_none_or(|victim| self.is_free(victim))
            && self.opened.contains(&Inode::of(&entry.directory));
        let is_same = victim.as_ref().is_some_and(|victim| Inode::of(victim) == Inode::of(&source));
        if !is_routine {
            let opened = Change::Opened(entry.directory.clone());
            let rename = Change::Rename { source: source.clone(), entry, victim: victim.clone(), exchange: false };
            self.recorder().record(&[opened, rename])?;
        }
        fs::rename(self.path(from), self.path(to))?;
        if let Some(victim) = victim.filter(|_| !is_same) {
            // A file that has taken an older one's place is not free to go.
            if !self.is_free(&victim) {
                self.made.remove(&Inode::of(&source));
            }
            self.forget(&victim);
        }
        Ok(())
    }

    pub fn exchange(&mut self, one: impl AsRef<Path>, other: impl AsRef<Path>) -> Result<()> {
        let (source, entry, victim) = (self.object(&one)?, self.entry(other.as_ref())?, Some(self.object(&other)?));
        self.recorder().record(&[Change::Rename { source, entry, victim, exchange: true }])?;
        Ok(rustix::fs::renameat_with(CWD, self.path(one), CWD, self.path(other), RenameFlags::EXCHANGE)?)
    }

    pub fn link(&mut self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        let (source, entry) = (self.object(&from)?, self.entry(to.as_ref())?);
        ensure!(source.metadata.is_file() && self.object(&to).is_err());
        self.recorder().record(&[Change::Opened(entry.directory.clone()), Change::Link { source, entry }])?;
        Ok(fs::hard_link(self.path(from), self.path(to))?)
    }

    /// Git works on a copy of `.git`, and the sandbox then makes the same changes to the real one.
    pub fn git(&mut self, arguments: &str) -> Result<()> {
        let (real, shadow) = (self.path(".git"), self.workspace.with_file_name("shadow"));
        let before = listing(&real);
        fs::create_dir(&shadow)?;
        for (name, content) in &before {
            content
                .as_ref()
                .map_or_else(|| fs::create_dir(shadow.join(name)), |bytes| fs::write(shadow.join(name), bytes))?;
        }
        let outcome = self.outside_git(&format!("--git-dir=../shadow --work-tree=. {arguments}"));
        let after = listing(&shadow);
        fs::remove_dir_all(shadow)?;
        for name in before.keys().rev().filter(|name| !after.contains_key(*name)) {
            self.remove(Path::new(".git").join(name))?;
        }
        for (name, content) in after.iter().filter(|(name, content)| before.get(*name) != Some(content)) {
            let (old, path) = (before.get(name).and_then(Option::as_deref), Path::new(".git").join(name));
            match (content, content.as_ref().zip(old).and_then(|(new, old)| new.strip_prefix(old))) {
                (None, _) => self.mkdir(path),
                (_, Some(more)) if name.starts_with("logs") => self.append(path, more),
                (Some(content), _) => self.replace(path, content),
            }?;
        }
        outcome.map(drop)
    }

    pub fn outside_git(&self, arguments: &str) -> Result<String> {
        let mut git = Command::new("git");
        git.current_dir(&self.workspace).env_clear().env("PATH", "/usr/bin:/bin").env("GIT_CONFIG_NOSYSTEM", "1");
        for setting in ["user.name=T", "user.email=t@example.test", "maintenance.auto=false", "core.fsync=none"] {
            git.args(["-c", setting]);
        }
        let output = git.args(arguments.split(' ')).output()?;
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        ensure!(output.status.success(), "git {arguments}: {out}{err}");
        Ok(out)
    }

    /// In place, and seen by the gate however coarse the clock is.
    pub fn outside_write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        fs::write(self.path(&name), content).unwrap();
        let inode = Inode::of(&self.object(name).unwrap());
        self.gate.0.lock().unwrap().remove(&inode);
    }

    pub fn timeline(&self) -> Timeline {
        Timeline::read(&self.dirs, &self.id).unwrap()
    }

    pub fn undo(&mut self, from: u32) -> (Plan, Option<SandboxId>) {
        self.undo_run(&self.id.clone(), Scope { from, ..Scope::default() })
    }

    #[track_caller]
    pub fn undo_run(&mut self, id: &SandboxId, scope: Scope<'_>) -> (Plan, Option<SandboxId>) {
        self.recorder.iter().for_each(|recorder| recorder.checkpoint().unwrap());
        let timeline = Timeline::read(&self.dirs, id).unwrap();
        let plan = Plan::make(&timeline, scope, &Progress::hidden()).unwrap();
        if !plan.steps.iter().any(Step::is_active) {
            return (plan, None);
        }
        let Reversal { id, report, .. } = plan.carry_out(&timeline, scope, &Progress::hidden()).unwrap();
        assert_eq!(report.failures, [""; 0], "{plan:#?}");
        self.recorder.iter().for_each(|recorder| drop(recorder.after_undo().unwrap()));
        self.drop_marks();
        (plan, id)
    }

    /// The bytes of all files in the store.
    pub fn stored(&self) -> u64 {
        listing(&self.dirs.state.join("store")).values().flatten().map(|content| content.len() as u64).sum()
    }

    pub fn snapshot(&self, top: &str) -> Snapshot {
        let describe = |(name, content): (PathBuf, Option<Vec<u8>>)| {
            let mode = self.path(top).join(&name).symlink_metadata().unwrap().mode();
            (name, format!("{mode:o} {}", String::from_utf8_lossy(&content.unwrap_or_default())))
        };
        listing(&self.path(top)).into_iter().map(describe).collect()
    }
}

/// All that is below `top`, with the content of each regular file.
pub fn listing(top: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let (mut found, mut pending) = (BTreeMap::new(), vec![PathBuf::new()]);
    while let Some(directory) = pending.pop() {
        for entry in fs::read_dir(top.join(&directory)).into_iter().flatten().flatten() {
            let (name, kind) = (directory.join(entry.file_name()), entry.file_type().unwrap());
            pending.extend(kind.is_dir().then(|| name.clone()));
            found.insert(name, kind.is_file().then(|| fs::read(entry.path()).unwrap()));
        }
    }
    found
}
