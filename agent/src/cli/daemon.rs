//! The privileged side.

use std::{io, net::SocketAddr, os::fd::AsFd, path::PathBuf, process::ExitCode};

use anyhow::Result;
use syshold_daemon as daemon;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Load the eBPF hooks and serve every user's sandboxes, in the foreground (needs root)
    Daemon {
        /// Where to listen; clients look at $SYSHOLD_DAEMON
        #[arg(long, value_name = "PATH", default_value = daemon::DEFAULT_SOCKET)]
        socket: PathBuf,
        /// Serve Prometheus metrics over HTTP, at an address such as 127.0.0.1:9464
        #[arg(long, value_name = "ADDRESS")]
        metrics: Option<SocketAddr>,
        /// Only kill the sandboxes of daemons that have died, and unpin their hooks
        #[arg(long, conflicts_with_all = ["socket", "metrics"])]
        clean: bool,
        /// Serve only the supervisor that is connected to stdin
        #[arg(long, hide = true, conflicts_with_all = ["socket", "metrics", "clean"])]
        private: bool,
    },
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Daemon { clean: true, .. } => daemon::clean(),
            Self::Daemon { private: true, .. } => daemon::serve_one(io::stdin().as_fd().try_clone_to_owned()?.into()),
            Self::Daemon { socket, metrics, .. } => daemon::serve(&socket, metrics),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}
