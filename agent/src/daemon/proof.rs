//! The hold rests on kernel behaviour that no document promises, so the daemon tries it before it serves anybody.

use std::{
    ffi::CString,
    fs,
    io::{Read, Write},
    os::unix::{ffi::OsStrExt, net::UnixStream},
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use bytemuck::Zeroable;
use nix::{
    errno::Errno,
    sys::wait,
    unistd::{self, Pid},
};
use syshold_abi::{Answer, Filter, Kind, Ruling};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use super::{
    Shared,
    outbox::Outbox,
    wire::{self, Reply, Ticket},
};
use crate::{floor::Limits, sys::process};

const ROUNDS: usize = 3;
/// Nothing else makes an `unlink` fail with this.
const REFUSAL: Errno = Errno::ECANCELED;
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// A child deletes each of some files twice: the first call is refused, and the second is parked and then allowed.
pub async fn prove(shared: &Shared) -> Result<()> {
    let directory: TempDir = tempfile::tempdir()?;
    let mut files: Vec<CString> = Vec::new();
    for round in 0..ROUNDS {
        let path: std::path::PathBuf = directory.path().join(round.to_string());
        fs::write(&path, "")?;
        files.push(CString::new(path.as_os_str().as_bytes())?);
    }
    let outbox: Rc<Outbox> = Rc::default();
    let (pass, cgroup) = shared.open(0, &Limits::default(), Filter::zeroed(), &outbox)?;
    let (ours, theirs): (UnixStream, UnixStream) = UnixStream::pair()?;
    let child: Pid = process::fork(|| delete(&files, &theirs))?;
    drop(theirs);

    let trial = async {
        cgroup.add(child.as_raw().cast_unsigned())?;
        ours.set_nonblocking(true)?;
        let mut results: tokio::net::UnixStream = tokio::net::UnixStream::from_std(ours)?;
        for allow in [false, true].repeat(ROUNDS) {
            results.write_u8(0).await?;
            let ticket: Ticket = tokio::select! {
                frames = outbox.next() => ticket(&frames)?,
                _ = results.read_u8() => bail!("a call was not held; run the daemon in the host's own cgroup namespace"),
            };
            let refusal: Answer = Answer::refusal(REFUSAL as u16);
            if allow {
                shared.hub.borrow_mut().park(pass.sandbox, ticket);
                ensure!(cgroup.parked() == [ticket.key.tid], "a held thread could not be parked");
            }
            let answer: Answer = if allow { Answer { ruling: Ruling::ALLOW, ..Answer::default() } } else { refusal };
            shared.hub.borrow_mut().answer(pass.sandbox, ticket, answer);
            let errno: u8 = results.read_u8().await?;
            ensure!(errno == if allow { 0 } else { REFUSAL as u8 }, "a held call ended with the wrong result, {errno}");
        }
        ensure!(fs::read_dir(directory.path())?.next().is_none(), "an allowed call had no effect");
        Ok(())
    };
    let outcome: Result<()> = timeout(TIME_LIMIT, trial).await.context("a held call did not end").flatten();
    shared.close(pass.sandbox, &cgroup).await;
    let _ = wait::waitpid(child, None);
    outcome.context("this kernel does not hold calls as syshold needs")
}

/// The child. It makes each call when it gets a byte, and sends back the errno.
fn delete(files: &[CString], mut parent: &UnixStream) {
    let _ = process::close_all_but([std::os::fd::AsRawFd::as_raw_fd(parent)]);
    for file in files.iter().flat_map(|file| [file, file]) {
        if parent.read_exact(&mut [0]).is_err() {
            return;
        }
        let _ = parent.write_all(&[unistd::unlink(file.as_c_str()).err().map_or(0, |errno| errno as u8)]);
    }
}

fn ticket(mut frames: &[u8]) -> Result<Ticket> {
    let (tag, length): (u32, usize) = wire::parse_header(wire::take(&mut frames)?)?;
    match Reply::parse(tag, frames)? {
        Reply::Report(report, _) if report.kind == Kind::DELETE && length == frames.len() => Ok(report.as_ref().into()),
        _ => bail!("one call was reported as something else"),
    }
}
