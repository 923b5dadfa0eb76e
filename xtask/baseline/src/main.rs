//! `syshold-baseline floor COMMAND...` runs a command under the default policy's Landlock rules and the filter, with nothing
//! trapped or hooked. `syshold-baseline gate COMMAND...` adds a [gate] that judges nothing. Neither is a sandbox to rely on.

#![expect(deprecated, reason = "it measures syshold's own floor")]

mod gate;

use std::{env, ffi::OsString, process::ExitCode, sync::Arc, thread};

use anyhow::{Context, Result, bail};
use syshold::{
    floor::{Exit, Launch, Limits},
    policy::{Policy, Sources},
    state::Dirs,
    supervisor,
    workspace::Workspace,
};
use syshold_sys::notify::Listener;

fn main() -> Result<ExitCode> {
    let mut words = env::args_os().skip(1);
    let (kind, argv) = (words.next().unwrap_or_default(), Vec::from_iter(words));
    let launch = prepare(argv)?;
    let mut paused = match kind.to_str() {
        Some("floor") => launch.spawn(None)?,
        Some("gate") => launch.floor.confine_thread().and_then(|()| launch.spawn(Some(&gate::traps())))?,
        _ => bail!("usage: syshold-baseline floor|gate COMMAND..."),
    };
    if let Some(listener) = paused.take_listener().map(Listener::new) {
        thread::Builder::new().spawn(move || gate::serve(&listener)).context("cannot start the gate")?;
    }
    let succeeded = paused.release()?.wait()? == Exit::Code(0);
    Ok(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn prepare(argv: Vec<OsString>) -> Result<Launch> {
    let workspace = Workspace::discover(&env::current_dir()?)?;
    let policy = Policy::load(&Sources::default(), &Dirs::from_env()?, workspace.root())?;
    let floor = Arc::new(supervisor::lay_floor(&policy, &workspace)?);
    Ok(Launch { argv, env: env::vars_os().collect(), floor, terminal: None, limits: Limits::default() })
}
