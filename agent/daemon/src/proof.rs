//! The hold rests on kernel behaviour that no document promises, so the daemon tries it before it serves anybody.

use std::{
    ffi::CString,
    fs,
    os::{
        fd::AsFd,
        unix::{ffi::OsStrExt, net::UnixStream},
    },
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use bytemuck::Zeroable;
use nix::{errno::Errno, sys::wait, unistd::Pid};
use syshold_abi::{Filter, Kind, Query, RawVerdict, Rights, Ruling};
use syshold_sys::{bpf, cgroup::Limits, spawn};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use super::{
    Shared, admission,
    hub::Terms,
    outbox::Outbox,
    placement::Placement,
    wire::{self, Notice, Ticket},
};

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
        files.extend(vec![CString::new(path.as_os_str().as_bytes())?; 2]);
    }
    let outbox: Rc<Outbox> = Rc::default();
    let terms = Terms {
        uid: 0,
        pid_namespace: admission::pid_namespace("/proc/self/ns/pid".as_ref())?,
        filter: Filter::zeroed(),
    };
    let placement = Placement::choose(&shared.hub.borrow().home(), &[], Limits::default())?;
    let (pass, cgroup) = shared.open(&terms, &placement, &outbox)?;
    let grant =
        Query { sandbox: pass.sandbox, token: pass.token, rights: Rights::all().bits().into(), ..Query::zeroed() };
    bpf::query(fs::File::open(directory.path())?.as_fd(), &grant);
    let (ours, theirs): (UnixStream, UnixStream) = UnixStream::pair()?;
    let child: Pid = spawn::unlinker(&files, theirs.as_fd())?;
    drop(theirs);

    let trial = async {
        cgroup.add(child.as_raw().cast_unsigned())?;
        ours.set_nonblocking(true)?;
        let mut results: tokio::net::UnixStream = tokio::net::UnixStream::from_std(ours)?;
        for allow in [false, true].repeat(ROUNDS) {
            results.write_u8(0).await?;
            let ticket: Ticket = tokio::select! {
                frames = outbox.next() => ticket(&frames)?,
                _ = results.read_u8() => bail!("a call was not held"),
            };
            ensure!(ticket.key.tid == child.as_raw() as u64, "the daemon must run in the host's own pid namespace");
            let refusal: RawVerdict = RawVerdict::refusal(REFUSAL as u16);
            if allow {
                shared.hub.borrow_mut().park(pass.sandbox, ticket);
                ensure!(cgroup.parked() == [ticket.key.tid], "a held thread could not be parked");
            }
            let answer: RawVerdict =
                if allow { RawVerdict { ruling: Ruling::ALLOW, ..RawVerdict::default() } } else { refusal };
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

fn ticket(mut frames: &[u8]) -> Result<Ticket> {
    let (tag, length): (u32, usize) = wire::parse_header(wire::take(&mut frames)?)?;
    match Notice::parse(tag, frames)? {
        Notice::Report(report, _) if report.kind == Kind::DELETE && length == frames.len() => {
            Ok(report.as_ref().into())
        }
        _ => bail!("one call was reported as something else"),
    }
}
