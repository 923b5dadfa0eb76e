//! The machine that xtask runs on: its programs, its packages and the cache.

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Output, Stdio},
    sync::{LazyLock, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

/// Debian's, whatever comes first on `PATH`.
pub const PYTHON: &str = "/usr/bin/python3";

/// Announces a step, with the time since the first.
pub fn step(what: &str) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    eprintln!("[{:>5}] {what}", minutes(START.elapsed()));
}

/// As in `12:05`.
pub fn minutes(time: Duration) -> String {
    format!("{}:{:02}", time.as_secs() / 60, time.as_secs() % 60)
}

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the checkout")
}

pub trait Run {
    /// Runs to success, with our stdout.
    fn show(&mut self) -> Result<()>;
    /// Runs to success. What it prints goes to stderr, since stdout is for a task's results.
    fn run(&mut self) -> Result<()>;
    /// Runs to success, and returns its trimmed output.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        self.stdout(io::stderr()).show()
    }

    fn show(&mut self) -> Result<()> {
        let status: ExitStatus = self.status().with_context(|| cannot_start(self))?;
        ensure!(status.success(), "`{}` failed with {status}", words(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output: Output = self.stderr(Stdio::inherit()).output().with_context(|| cannot_start(self))?;
        ensure!(output.status.success(), "`{}` failed with {}", words(self), output.status);
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }
}

fn words(command: &Command) -> String {
    let words: Vec<&OsStr> = [command.get_program()].into_iter().chain(command.get_args()).collect();
    words.join(" ".as_ref()).display().to_string()
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start {}", command.get_program().display())
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// A command that runs as root, through sudo if need be.
pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    if is_root() {
        return Command::new(program);
    }
    let mut sudo: Command = Command::new("sudo");
    sudo.arg(program);
    sudo
}

/// Installs those of these Debian packages that are missing.
pub fn install(packages: &[&str]) -> Result<()> {
    // apt refuses to run twice at once.
    static APT: Mutex<()> = Mutex::new(());
    let _turn = APT.lock();
    let listing: Output = Command::new("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status} ${Package}\n"])
        .args(packages)
        .output()
        .with_context(|| format!("this task needs Debian, for the packages {}", packages.join(", ")))?;
    let listing: String = String::from_utf8(listing.stdout)?;
    let installed: Vec<&str> = listing.lines().filter_map(|line| line.strip_prefix("installed ")).collect();
    let missing: Vec<&str> = packages.iter().copied().filter(|package| !installed.contains(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    step(&format!("Installing with apt-get: {}", missing.join(" ")));
    update_package_lists()?;
    as_root("env")
        .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-qq", "--no-install-recommends"])
        .args(["-o", "DPkg::Lock::Timeout=600"])
        .args(missing)
        .read()
        .map(drop)
}

/// Debian's npm conflicts with the Node.js packages of other makers, so it is installed only where there is no other.
pub fn install_node() -> Result<()> {
    if Path::new("/usr/bin/npm").exists() || Path::new("/usr/local/bin/npm").exists() {
        return Ok(());
    }
    install(&["nodejs", "npm"])
}

/// Runs `apt-get update`, at most once in a task.
fn update_package_lists() -> Result<()> {
    static FRESH: Mutex<bool> = Mutex::new(false);
    let mut fresh = FRESH.lock().expect("nothing panics under this lock");
    if !*fresh {
        as_root("apt-get").args(["update", "-qq"]).run()?;
        *fresh = true;
    }
    Ok(())
}

/// What a directory holds, in order.
pub fn entries(directory: &Path) -> Result<Vec<PathBuf>> {
    let listing: fs::ReadDir =
        fs::read_dir(directory).with_context(|| format!("cannot list {}", directory.display()))?;
    let mut paths: Vec<PathBuf> = listing.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    paths.sort();
    Ok(paths)
}

pub fn cache() -> Result<PathBuf> {
    let base: Option<PathBuf> = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let base: PathBuf = base.or_else(|| Some(env::home_dir()?.join(".cache"))).context("HOME is not set")?;
    let cache: PathBuf = base.join("syshold-xtask");
    fs::create_dir_all(&cache).with_context(|| format!("cannot make {}", cache.display()))?;
    Ok(cache)
}

/// The cache's directory `name`, which `fill` makes on first use. An interrupted or concurrent task never sees half of it.
pub fn cached(name: &str, announcement: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let [whole, part, lock] = {
        let cache: PathBuf = cache()?;
        ["", ".part", ".lock"].map(|suffix| cache.join(format!("{name}{suffix}")))
    };
    let lock: File = File::create(lock)?;
    lock.lock()?;
    if !whole.exists() {
        step(&format!("{announcement} into {}", whole.display()));
        if part.exists() {
            fs::remove_dir_all(&part)?;
        }
        fs::create_dir(&part)?;
        fill(&part)?;
        fs::rename(&part, &whole)?;
    }
    Ok(whole)
}

/// A directory with these packages of PyPI, for `PYTHONPATH`. Their commands are in `bin`.
pub fn from_pypi(packages: &[&str]) -> Result<PathBuf> {
    cached(&packages.join("-").replace("==", "-"), "Fetching from PyPI", |into| {
        install(&["python3-pip"])?;
        let pip = ["-m", "pip", "install", "--quiet", "--no-compile", "--root-user-action=ignore", "--target"];
        Command::new(PYTHON).args(pip).arg(into).args(packages).run()
    })
}

/// A prefix with one package of conda-forge, without what it depends on. It needs `micromamba`.
pub fn from_conda_forge(package: &str) -> Result<PathBuf> {
    cached(&package.replace('=', "-"), "Fetching from conda-forge", |into| {
        // micromamba insists on making the directory itself.
        fs::remove_dir(into)?;
        let create = ["create", "--yes", "--quiet", "--no-deps", "--channel", "conda-forge", package, "--prefix"];
        Command::new("micromamba").args(create).arg(into).run()
    })
}

/// Quotes a word for a POSIX shell.
pub fn quote(word: impl AsRef<OsStr>) -> Vec<u8> {
    let pieces: Vec<&[u8]> = word.as_ref().as_encoded_bytes().split(|&byte| byte == b'\'').collect();
    [b"'", pieces.join(br"'\''".as_slice()).as_slice(), b"'"].concat()
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn a_shell_reads_back_what_was_quoted() {
        for word in [&b""[..], b"it's", b"$HOME `id` \\ \"a\"\n*", b"\xff''"] {
            let script = [b"printf %s. ", quote(OsStr::from_bytes(word)).as_slice()].concat();
            let output = Command::new("sh").arg("-c").arg(OsStr::from_bytes(&script)).output().unwrap();
            assert_eq!(output.stdout, [word, b"."].concat());
        }
    }
}
