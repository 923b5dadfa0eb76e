//! Runs a command of the user's outside the sandbox, where nothing that the sandbox can write has a say.

use std::{
    env,
    ffi::OsStr,
    io::Read,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::signal::{self, Signal},
    unistd::Pid,
};

use crate::{
    policy::{Policy, resolve_existing},
    text::Escaped,
};

/// Long enough for a password manager to ask for a fingerprint.
const TIME_LIMIT: Duration = Duration::from_secs(30);
const OUTPUT_LIMIT: u64 = 16 << 20;

/// What it prints. Its stderr is not passed on, since a secret may be there.
pub fn output(policy: &Policy, words: &[impl AsRef<OsStr>]) -> Result<Vec<u8>> {
    let is_safe = |place: &PathBuf| {
        let is_writable = |real: PathBuf| policy.write_roots().iter().any(|root| real.starts_with(root));
        place.is_absolute() && !resolve_existing(place).is_none_or(is_writable)
    };
    let search = env::join_paths(env::split_paths(&env::var_os("PATH").unwrap_or_default()).filter(is_safe))?;
    let (program, name) = (PathBuf::from(words[0].as_ref()), Escaped::new(words[0].as_ref()));
    ensure!(program.iter().count() == 1 || is_safe(&program), "`{name}` lies where the sandbox can write");
    let mut command = Command::new(program);
    command.args(&words[1..]).current_dir("/").env("PATH", search).env("GIT_TERMINAL_PROMPT", "0").process_group(0);
    syshold_sys::process::with_no_signal_blocked(&mut command);
    let spawned = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let mut child = spawned.with_context(|| format!("cannot run `{name}`"))?;

    let (group, stdout) = (Pid::from_raw(child.id().cast_signed()), child.stdout.take().context("it has no stdout")?);
    let (sender, ended) = mpsc::channel();
    thread::Builder::new().name("helper".into()).spawn(move || {
        let mut text = Vec::new();
        let read = stdout.take(OUTPUT_LIMIT).read_to_end(&mut text);
        sender.send(child.wait().and_then(|status| read.map(|_| (status, text))))
    })?;
    let ended = ended.recv_timeout(TIME_LIMIT).inspect_err(|_| _ = signal::killpg(group, Signal::SIGKILL));
    let (status, text) =
        ended.ok().with_context(|| format!("`{name}` did not end in {} s", TIME_LIMIT.as_secs()))??;
    ensure!(status.success(), "`{name}` failed ({status})");
    Ok(text)
}
