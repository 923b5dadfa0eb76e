//! Asks the user's running supervisors.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::net::UnixStream,
    path::Path,
    thread,
};

use anyhow::{Context, Error, Result, bail, ensure};
use nix::sys::socket::{self, sockopt};

use super::{LONGEST_RESPONSE, Request, Response, SUFFIX, receive, send, short_path};
use crate::{
    person::{Answer, Hold, HoldId, Status},
    state::Dirs,
    text::Escaped,
};

/// A running sandbox, as its supervisor describes it.
#[derive(Clone, Debug)]
pub struct Sandbox {
    pub id: String,
    pub supervisor: u32,
    pub status: Status,
    pub holds: Vec<Hold>,
}

#[derive(Debug, Default)]
pub struct Survey {
    /// Oldest first.
    pub sandboxes: Vec<Sandbox>,
    /// One for each supervisor that runs and gave no answer.
    pub failures: Vec<Error>,
}

pub fn survey(dirs: &Dirs) -> Result<Survey> {
    let mut survey: Survey = Survey::default();
    let ids: Vec<String> = running(dirs)?;
    // All at once: a supervisor that is stuck is waited for until the timeout.
    thread::scope(|scope| {
        let asked: Vec<_> = ids.iter().map(|id| scope.spawn(|| show(dirs, id))).collect();
        for shown in asked.into_iter().filter_map(|thread| thread.join().ok()) {
            match shown {
                Ok(sandbox) => survey.sandboxes.extend(sandbox),
                Err(error) => survey.failures.push(error),
            }
        }
    });
    Ok(survey)
}

pub(super) fn show(dirs: &Dirs, id: &str) -> Result<Option<Sandbox>> {
    Ok(match ask(dirs, id, &Request::Show)? {
        Some((supervisor, Response::Shown { status, holds })) => {
            Some(Sandbox { id: id.to_owned(), supervisor, status, holds })
        }
        _ => None,
    })
}

/// Gives the answer to whichever supervisor has the hold.
pub fn answer(dirs: &Dirs, id: HoldId, answer: Answer) -> Result<()> {
    answer_and_hear(dirs, id, answer).map(drop)
}

/// The same, and returns the rule that the answer made.
pub fn answer_and_hear(dirs: &Dirs, id: HoldId, answer: Answer) -> Result<Option<String>> {
    let request: Request = Request::Answer { id, answer, by: None };
    let mut failure: Option<Error> = None;
    for sandbox in running(dirs)?.iter().rev() {
        match ask(dirs, sandbox, &request) {
            Ok(Some((_, Response::Answered { was_waiting: true, rule }))) => return Ok(rule),
            Ok(_) => {}
            Err(error) => failure = Some(error),
        }
    }
    match failure {
        Some(error) => Err(error),
        None => bail!("no hold {id} is waiting: it was answered, it timed out, or its process has gone"),
    }
}

/// Passes on the answer of somebody else, whose name goes into the log. Returns whether the hold was still waiting.
pub fn answer_for(dirs: &Dirs, hold: &Hold, answer: Answer, by: &str) -> Result<bool> {
    let reply = ask(dirs, hold.sandbox.as_str(), &Request::Answer { id: hold.id, answer, by: Some(by.into()) })?;
    Ok(matches!(reply, Some((_, Response::Answered { was_waiting: true, .. }))))
}

/// The ids of the sandboxes that have a socket, oldest first.
fn running(dirs: &Dirs) -> Result<Vec<String>> {
    let entries: fs::ReadDir = match fs::read_dir(&dirs.runtime) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot list {}", Escaped::new(&dirs.runtime)))?,
    };
    let id_of = |entry: fs::DirEntry| Some(entry.file_name().to_str()?.strip_suffix(SUFFIX)?.to_owned());
    let mut ids: Vec<String> = entries.flatten().filter_map(id_of).collect();
    ids.sort();
    Ok(ids)
}

/// The supervisor's pid and its reply; `None` if it has ended.
fn ask(dirs: &Dirs, sandbox: &str, request: &Request) -> Result<Option<(u32, Response)>> {
    let name: String = format!("{sandbox}{SUFFIX}");
    let exchange = || -> Result<Option<(u32, Response)>> {
        let Some(stream) = connect(&dirs.runtime, &name)? else { return Ok(None) };
        let pid: u32 = socket::getsockopt(&stream, sockopt::PeerCredentials)?.pid().cast_unsigned();
        ensure!(!is_stopped(pid), "its supervisor is suspended; `fg` or `kill -CONT {pid}` wakes it");
        // A supervisor that turns us away may close before we have written, and its reply says why.
        let _ = send(&stream, request);
        match receive(&stream, LONGEST_RESPONSE) {
            Ok(Response::Refused(why)) => bail!("{}", Escaped::new(&why)),
            Ok(reply) => Ok(Some((pid, reply))),
            Err(_) if !dirs.runtime.join(&name).exists() => Ok(None),
            Err(error) => Err(error.context("no reply from its supervisor")),
        }
    };
    exchange().with_context(|| format!("sandbox {}", Escaped::new(sandbox)))
}

fn is_stopped(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| status.contains("\nState:\tT"))
}

pub(super) fn connect(runtime: &Path, name: &str) -> io::Result<Option<UnixStream>> {
    let directory: File = File::open(runtime)?;
    match UnixStream::connect(short_path(&directory, name)) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            // A supervisor that was killed has left its socket behind.
            let _ = fs::remove_file(runtime.join(name));
            Ok(None)
        }
        stream => stream.map(Some),
    }
}
