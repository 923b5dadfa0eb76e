//! What all the tests of one process share: a directory, copies of the binaries and, for eBPF, a daemon.

use std::{
    env,
    fs::{self, File, Permissions},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

use anyhow::{Context, Result, ensure};

use crate::job::wait_until;

const JANITOR: &str = r#"read -r _; rm -rf --one-file-system "$1""#;

const DAEMON: &str = r#"
"$1/bin/syshold" daemon --socket "$1/daemon.sock" & daemon=$!
exec 3<&0
{ read -r _ <&3; kill "$daemon"; } &
wait "$daemon"
echo "the daemon exited with status $?" >&2
"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    Ebpf,
    Seccomp,
}

impl Backend {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ebpf => "ebpf",
            Self::Seccomp => "seccomp",
        }
    }
}

/// The back end under test.
pub fn backend() -> Backend {
    match env::var("SYSHOLD_TEST_BACKEND").as_deref() {
        Ok("ebpf") => Backend::Ebpf,
        Ok("seccomp") | Err(_) => Backend::Seccomp,
        Ok(other) => panic!("SYSHOLD_TEST_BACKEND is `{other}`; use ebpf or seccomp"),
    }
}

/// Whether every start of syshold is under a filter like Docker's default profile.
pub fn is_contained() -> bool {
    env::var_os("SYSHOLD_TEST_CONTAINED").is_some()
}

/// The directory that cargo builds into, as `target/debug`.
pub fn build_directory() -> PathBuf {
    let test: PathBuf = env::current_exe().expect("the test's own path");
    test.ancestors().nth(2).expect("tests lie in target/PROFILE/deps").to_owned()
}

pub(crate) struct Install {
    pub directory: PathBuf,
    /// The directory of a daemon that outlives these tests.
    outer_daemon: Option<PathBuf>,
    _janitor: Child,
}

impl Install {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Result<Install>> = LazyLock::new(Install::new);
        SHARED.as_ref().unwrap_or_else(|error| panic!("cannot set up the tests: {error:#}"))
    }

    fn new() -> Result<Self> {
        ensure!(nix::unistd::geteuid().is_root(), "they make namespaces and change user, so run them as root");
        // Not under /tmp, which a sandbox may write.
        let usual: &str = if Path::new("/scratch").is_dir() { "/scratch" } else { "/srv" };
        let parent: PathBuf = env::var_os("SYSHOLD_TEST_DIR").map_or(usual.into(), PathBuf::from);
        let directory: PathBuf = tempfile::Builder::new().prefix("syshold-").tempdir_in(parent)?.keep();
        fs::set_permissions(&directory, Permissions::from_mode(0o755))?;
        copy_binaries(&directory.join("bin"))?;

        let outer_daemon = env::var_os("SYSHOLD_TEST_DAEMON").map(PathBuf::from);
        Ok(Self { _janitor: attend(JANITOR, &directory, Stdio::null())?, directory, outer_daemon })
    }

    /// The socket of the daemon that worlds share. With eBPF, the first call starts it.
    pub fn daemon_socket(&self) -> PathBuf {
        static STARTED: LazyLock<Result<Child>> = LazyLock::new(|| Install::shared().start_daemon());
        if backend() == Backend::Ebpf && self.outer_daemon.is_none() {
            STARTED.as_ref().unwrap_or_else(|error| panic!("cannot start the daemon: {error:#}"));
        }
        self.daemon_directory().join("daemon.sock")
    }

    fn daemon_directory(&self) -> &Path {
        self.outer_daemon.as_ref().unwrap_or(&self.directory)
    }

    /// What that daemon has printed.
    pub fn daemon_log(&self) -> String {
        fs::read_to_string(self.daemon_directory().join("daemon.log")).unwrap_or_default()
    }

    fn start_daemon(&self) -> Result<Child> {
        let daemon: Child = attend(DAEMON, &self.directory, File::create(self.directory.join("daemon.log"))?.into())?;
        wait_until("the daemon to start", || ["ready", "exited"].iter().any(|word| self.daemon_log().contains(word)));
        ensure!(!self.daemon_log().contains("exited"), "{}", self.daemon_log());
        Ok(daemon)
    }
}

/// Starts a script that tidies up however the tests end: its stdin is a pipe that only they hold.
fn attend(script: &str, directory: &Path, stderr: Stdio) -> Result<Child> {
    let mut command: Command = Command::new("sh");
    command.args(["-c", script, "attendant"]).arg(directory).process_group(0);
    Ok(command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(stderr).spawn()?)
}

/// Copies syshold and every `probe*` program to where an ordinary user can run them and a rebuild cannot change them.
fn copy_binaries(bin: &Path) -> Result<()> {
    fs::create_dir(bin)?;
    let syshold: PathBuf = env::var_os("SYSHOLD").map_or_else(|| build_directory().join("syshold"), PathBuf::from);
    // A rebuild replaces the file, so a link is as good as a copy if everyone may run it.
    let is_public = fs::symlink_metadata(&syshold).is_ok_and(|file| file.permissions().mode() == 0o100_755);
    if !is_public || fs::hard_link(&syshold, bin.join("syshold")).is_err() {
        fs::copy(&syshold, bin.join("syshold"))
            .with_context(|| format!("cannot copy {}; run `cargo build -p syshold`", syshold.display()))?;
    }
    for entry in fs::read_dir(build_directory())? {
        let entry: fs::DirEntry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(b"probe") && entry.path().extension().is_none() {
            fs::copy(entry.path(), bin.join(entry.file_name()))?;
        }
    }
    if is_contained() {
        fs::rename(bin.join("syshold"), bin.join("syshold-itself"))?;
        fs::copy(bin.join("probe-container"), bin.join("syshold"))?;
    }
    Ok(())
}
