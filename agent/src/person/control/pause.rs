//! Pauses a running sandbox for an undo. The pause lasts as long as the connection, so a killed undo ends it.
//!
//! ```text
//! undo        Pause         Resume
//! supervisor         Done           Done
//! ```

use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail};

use super::{LONGEST_REQUEST, LONGEST_RESPONSE, Request, Response, SUFFIX, client, read, send};
use crate::{
    state::{Dirs, SandboxId},
    text::Escaped,
};

/// Returns when the undo is over.
pub(crate) type Resume<'a> = &'a mut dyn FnMut();

pub(crate) trait Pausable: Send + Sync {
    /// Calls `meanwhile` once the sandbox is still and all that it did is in its journal.
    fn pause(&self, meanwhile: Resume<'_>) -> Result<()>;
}

/// Dropping it lets the sandbox go on.
pub(crate) struct Pause(UnixStream);

/// `None` if the sandbox is not running. It waits for as long as a file is being saved.
pub(crate) fn pause(dirs: &Dirs, id: &SandboxId) -> Result<Option<Pause>> {
    // A supervisor that is itself suspended would be waited for without end.
    if client::show(dirs, id.as_str())?.is_none() {
        return Ok(None);
    }
    let Some(stream) = client::connect(&dirs.runtime, &format!("{id}{SUFFIX}"))? else { return Ok(None) };
    exchange(&stream, &Request::Pause).with_context(|| format!("cannot pause sandbox {id}"))?;
    Ok(Some(Pause(stream)))
}

impl Pause {
    pub fn resume(self) -> Result<()> {
        exchange(&self.0, &Request::Resume)
    }
}

fn exchange(stream: &UnixStream, request: &Request) -> Result<()> {
    send(stream, request)?;
    match read(stream, LONGEST_RESPONSE).context("its supervisor has gone")? {
        Response::Done => Ok(()),
        Response::Refused(why) => bail!("{}", Escaped::new(&why)),
        _ => bail!("its supervisor gave the wrong reply"),
    }
}

pub(super) fn serve(stream: &UnixStream, sandbox: &dyn Pausable) -> Result<()> {
    stream.set_read_timeout(None)?;
    sandbox
        .pause(&mut || drop(send(stream, Response::Done).and_then(|()| read::<Request>(stream, LONGEST_REQUEST))))?;
    send(stream, Response::Done)
}
