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

/// Outlives the tests however they end, since it waits for the end of a pipe that only they hold.
const JANITOR: &str = r#"
if [ "$2" = ebpf ]; then "$1/bin/syshold" daemon --socket "$1/daemon.sock" & daemon=$!; fi
exec 3<&0
{ read -r _ <&3; [ -z "$daemon" ] || kill "$daemon"; } &
[ -z "$daemon" ] || { wait "$daemon"; echo "the daemon exited with status $?" >&2; }
wait
rm -rf --one-file-system "$1"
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

/// The directory that cargo builds into, as `target/debug`.
pub(crate) fn build_directory() -> PathBuf {
    let test: PathBuf = env::current_exe().expect("the test's own path");
    test.ancestors().nth(2).expect("tests lie in target/PROFILE/deps").to_owned()
}

pub(crate) struct Install {
    pub directory: PathBuf,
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

        let log: PathBuf = directory.join("daemon.log");
        let janitor: Child = Command::new("sh")
            .args(["-c", JANITOR, "janitor"])
            .arg(&directory)
            .arg(backend().name())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(File::create(&log)?)
            .process_group(0)
            .spawn()?;
        if backend() == Backend::Ebpf {
            let said = || fs::read_to_string(&log).unwrap_or_default();
            wait_until("the daemon to start", || said().contains("ready") || said().contains("exited"));
            ensure!(!said().contains("exited"), "{}", said());
        }
        Ok(Self { directory, _janitor: janitor })
    }
}

/// Copies syshold and every `probe*` program to where an ordinary user can run them and a rebuild cannot change them.
fn copy_binaries(bin: &Path) -> Result<()> {
    fs::create_dir(bin)?;
    let syshold: PathBuf = env::var_os("SYSHOLD").map_or_else(|| build_directory().join("syshold"), PathBuf::from);
    fs::copy(&syshold, bin.join("syshold"))
        .with_context(|| format!("cannot copy {}; run `cargo build -p syshold`", syshold.display()))?;
    for entry in fs::read_dir(build_directory())? {
        let entry: fs::DirEntry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(b"probe") && entry.path().extension().is_none() {
            fs::copy(entry.path(), bin.join(entry.file_name()))?;
        }
    }
    Ok(())
}
