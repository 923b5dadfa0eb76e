//! Commands that show runs in a browser or a file.

use std::{
    fs,
    io::{self, Write},
    net::{Ipv4Addr, TcpListener},
    path::PathBuf,
    process::{self, ExitCode, Stdio},
    sync::Arc,
    thread,
};

use anyhow::{Context, Result};

use super::undo::select;
use crate::{
    floor,
    review::Records,
    state::{self, Dirs},
    text::Escaped,
    web,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Look through your runs in a browser, undo them, and answer holds
    Review {
        /// Only print the page's address
        #[arg(long)]
        no_open: bool,
    },
    /// Write one run as an HTML file that loads nothing
    Report {
        /// A sandbox's id or the end of it [default: the latest of this workspace]
        sandbox: Option<String>,
        #[arg(long, short, value_name = "FILE")]
        output: PathBuf,
    },
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        floor::become_invoking_user()?;
        let dirs = Dirs::from_env()?;
        match self {
            Self::Review { no_open } => review(dirs, !no_open)?,
            Self::Report { sandbox, output } => {
                let page = Records::new(dirs.clone()).report(&select::run(&dirs, sandbox.as_deref())?)?;
                fs::write(&output, page).with_context(|| format!("cannot write {}", Escaped::new(&output)))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn review(dirs: Dirs, opens: bool) -> Result<()> {
    let (first, last) = web::REVIEW_PORTS.into_inner();
    let listener = (first..=last).find_map(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok());
    let listener =
        listener.with_context(|| format!("ports {first} to {last} are all in use; end another `syshold review`"))?;
    let token = web::secret()?;
    let address = format!("http://{}/{token}/", listener.local_addr()?);
    writeln!(io::stdout(), "{address}")?;
    if opens && let Err(error) = open(&dirs, &address) {
        eprintln!("syshold: open that address yourself: {error:#}");
    }
    let records = Arc::new(Records::new(dirs));
    let early = Arc::clone(&records);
    thread::spawn(move || early.prepare());
    syshold_review::serve(listener, &token, records)
}

/// By a file that only the user can read and that leads there, since anybody can read a process's arguments.
fn open(dirs: &Dirs, address: &str) -> Result<()> {
    state::create_private(&dirs.state)?;
    let (mut file, path) = (tempfile::NamedTempFile::new_in(&dirs.state)?, dirs.state.join("review.html"));
    write!(
        file,
        r#"<!doctype html><meta http-equiv="refresh" content="0; url={address}"><a href="{address}">syshold</a>"#
    )?;
    file.persist(&path)?;
    let mut opener = process::Command::new("xdg-open");
    let mut opener =
        opener.arg(path).stdin(Stdio::null()).stdout(Stdio::null()).spawn().context("cannot run xdg-open")?;
    thread::spawn(move || opener.wait());
    Ok(())
}
