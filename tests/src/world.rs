//! One test's throwaway machine: a user, a home, a git workspace and a network with nothing but mocks on it.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File},
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        RwLock,
        atomic::{AtomicU32, Ordering},
    },
    thread,
};

use anyhow::Result;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    fixture,
    install::Install,
    job::{Job, Ran, wait_until},
    mocks::{self, Mocks},
    namespaces::Namespaces,
};

/// The uid and gid of [`World::new`].
pub const USER: u32 = 61001;
pub const OTHER_USER: u32 = 61002;

/// A child holds its parent's descriptors until it execs. If one were open for writing on another test's script, that
/// script would be busy.
pub(crate) static FORKING: RwLock<()> = RwLock::new(());

/// In the workspace, `README.md`, `src/main.c` and `.gitignore` are committed, `notes.md` is untracked and `.env.local`
/// is ignored. `/tmp`, `/var/tmp`, `/dev/shm` and `/run` are private and empty. Dropping it kills all that runs inside.
pub struct World {
    uid: u32,
    root: PathBuf,
    daemon_socket: PathBuf,
    search_path: String,
    variables: Vec<(String, OsString)>,
    namespaces: Namespaces,
    mocks: Mocks,
}

impl World {
    #[expect(clippy::new_without_default, reason = "a default value should not start servers")]
    pub fn new() -> Self {
        Self::of_user(USER)
    }

    pub fn of_user(uid: u32) -> Self {
        let daemon_socket: PathBuf = Install::shared().daemon_socket();
        let mut world: Self = Self::without_daemon(uid);
        world.daemon_socket = daemon_socket;
        world
    }

    /// A world that no daemon serves until [`Self::start_daemon`].
    pub fn without_daemon(uid: u32) -> Self {
        let world: Self = Self::build(uid).unwrap_or_else(|error| panic!("cannot make a world: {error:#}"));
        fixture::furnish(&world);
        world
    }

    fn build(uid: u32) -> Result<Self> {
        let install: &Install = Install::shared();
        let root: PathBuf = install.directory.join(next_number().to_string());
        let home: PathBuf = root.join("home");
        fs::create_dir_all(&home)?;
        chown(&home, Some(uid), Some(uid))?;

        let namespaces: Namespaces = Namespaces::new()?;
        let accounts: String = fs::read_to_string("/etc/passwd")?;
        for (name, text) in [
            ("passwd", format!("{accounts}tester:x:{uid}:{uid}::{}:/bin/sh\n", home.display())),
            ("hosts", "127.0.0.1 localhost\n::1 localhost\n".into()),
            ("resolv.conf", format!("nameserver {}\noptions timeout:20 attempts:1\n", mocks::RESOLVER)),
        ] {
            fs::write(root.join(name), text)?;
            namespaces.bind(&root.join(name), &Path::new("/etc").join(name))?;
        }
        let mocks: Mocks = namespaces.enter(|| {
            let _forking = FORKING.read();
            Mocks::start(&root)
        })?;
        let search_path: String = format!("{}/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin", install.directory.display());
        Ok(Self {
            uid,
            daemon_socket: root.join("daemon.sock"),
            root,
            search_path,
            variables: Vec::new(),
            namespaces,
            mocks,
        })
    }

    pub fn uid(&self) -> u32 {
        self.uid
    }

    /// The parent of the home. It is root's, and outside every sandbox.
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn home(&self) -> PathBuf {
        self.root.join("home")
    }

    pub fn workspace(&self) -> PathBuf {
        self.root.join("home/project")
    }

    pub fn daemon_socket(&self) -> &Path {
        &self.daemon_socket
    }

    /// Resolves a path from the workspace, as all methods that take a path do.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.workspace().join(path)
    }

    /// Runs `work` as root on a thread that sees this world's mounts and network, for example to bind a server.
    pub fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.namespaces.enter(work)
    }

    /// Shows `source` at `target`, which this makes.
    pub fn bind_directory(&self, source: &Path, target: &Path) {
        fs::create_dir_all(target).expect("make a mount point");
        self.namespaces.bind(source, target).expect("bind a directory");
    }

    /// Writes a file and its missing parents, all owned by the user.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let (path, content): (PathBuf, &[u8]) = (self.path(path), content.as_ref());
        self.inside(|| {
            let missing: Vec<&Path> = path.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
            fs::create_dir_all(path.parent().expect("a file has a parent")).expect("make a file's parents");
            let _no_forks = FORKING.write();
            fs::write(&path, content).expect("write a file");
            missing.iter().for_each(|made| chown(made, Some(self.uid), Some(self.uid)).expect("give a file away"));
        });
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path: PathBuf = self.path(path);
        match self.inside(|| fs::read(&path)) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) => panic!("cannot read {}: {error}", path.display()),
        }
    }

    /// True for a dangling symlink too.
    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        let path: PathBuf = self.path(path);
        self.inside(|| path.symlink_metadata().is_ok())
    }

    /// A line for each arrival at the [`mocks`] so far. Commands find the same lines in the file `$SEEN`.
    pub fn seen(&self) -> String {
        self.mocks.seen()
    }

    pub fn forget_seen(&self) {
        self.mocks.forget();
    }

    /// The processes that are alive in this world.
    pub fn processes(&self) -> Vec<Pid> {
        self.namespaces.processes()
    }

    pub fn add_to_path(&mut self, directory: &Path) {
        self.search_path = format!("{}:{}", directory.display(), self.search_path);
    }

    /// Sets a variable for every later command.
    pub fn export(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.variables.push((name.into(), value.as_ref().into()));
    }

    /// A command of the user's, in the workspace, with a clean environment. Give it to [`Self::start`].
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command: Command = Command::new(program);
        command
            .uid(self.uid)
            .gid(self.uid)
            .current_dir(if self.exists("") { self.workspace() } else { self.home() })
            .stdin(Stdio::null())
            .env_clear()
            .env("PATH", &self.search_path)
            .env("HOME", self.home())
            .env("SYSHOLD_DAEMON", &self.daemon_socket)
            .env("SEEN", self.root.join(mocks::SEEN))
            .env("MOCK_CA", self.root.join(mocks::web::AUTHORITY))
            .env("SERVICE", self.root.join(mocks::SERVICE))
            .envs([("USER", "tester"), ("LANG", "C.UTF-8")])
            .envs(["audit", "fund", "update_notifier"].map(|call_home| (format!("npm_config_{call_home}"), "false")))
            .envs(self.variables.iter().cloned());
        command
    }

    pub fn shell(&self, script: &str) -> Command {
        let mut command: Command = self.command("sh");
        command.args(["-c", script]);
        command
    }

    pub fn root_shell(&self, script: &str) -> Command {
        let mut command: Command = self.shell(script);
        command.uid(0).gid(0);
        command
    }

    /// Starts a command with the stdio that it was given.
    pub fn spawn(&self, mut command: Command) -> Child {
        let _forking = FORKING.read();
        self.inside(|| command.spawn()).unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"))
    }

    /// Starts a command in a process group of its own, and captures its output.
    pub fn start(&self, mut command: Command) -> Job {
        let number: u32 = next_number();
        let [stdout, stderr] = ["out", "err"].map(|stream| self.root.join(format!("{number}.{stream}")));
        let create = |path: &Path| {
            let file: File = File::options().create_new(true).append(true).open(path).expect("make an output file");
            chown(path, Some(self.uid), Some(self.uid)).expect("give a file away");
            file
        };
        command.stdout(create(&stdout)).stderr(create(&stderr)).process_group(0);
        Job { child: self.spawn(command), stdout, stderr, resumed: 0 }
    }

    /// Starts a script and waits until it reaches a [`PAUSE`](crate::PAUSE).
    #[track_caller]
    pub fn start_paused(&self, mut command: Command) -> Job {
        command.stdin(Stdio::piped());
        let mut job: Job = self.start(command);
        job.await_pause();
        job
    }

    /// Runs a script as the user, outside any sandbox.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Ran {
        self.start(self.shell(script)).wait()
    }

    /// Runs a script as root, for example to mount something.
    #[track_caller]
    pub fn root_sh(&self, script: &str) -> Ran {
        self.start(self.root_shell(script)).wait()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if thread::panicking() {
            eprint!("{}", Install::shared().daemon_log());
        }
        wait_until("a world's processes to die", || {
            let alive: Vec<Pid> = self.processes();
            alive.iter().for_each(|&pid| _ = kill(pid, Signal::SIGKILL));
            alive.is_empty()
        });
        // Whatever resists goes with the install's directory.
        let _ = fs::remove_dir_all(&self.root);
    }
}

fn next_number() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
