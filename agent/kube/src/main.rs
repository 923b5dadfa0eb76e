//! Holds as Kubernetes objects. The API server stores them, and its RBAC says who may answer.
//!
//! One binary is both the [sidecar] and, under the name `kubectl-syshold`, the [plugin].
#![forbid(unsafe_code)]

mod plugin;
mod resource;
mod sidecar;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use kube::{Client, Config, config::KubeConfigOptions};
use resource::Verdict;
use syshold::text::Escaped;

/// Answer the holds of sandboxes in a cluster; `kubectl get holds` lists them
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// [default: that of the context, or of this pod]
    #[arg(long, short, global = true)]
    namespace: Option<String>,
    /// A context of your kubeconfig
    #[arg(long, global = true)]
    context: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Let a held call go ahead, once
    Approve {
        /// The hold's name, or its part before the first dot
        name: String,
    },
    /// Make a held call fail
    Deny {
        /// The hold's name, or its part before the first dot
        name: String,
        /// Tell the agent why
        #[arg(long, value_name = "TEXT")]
        message: Option<String>,
        /// Also end the sandbox
        #[arg(long, conflicts_with = "message")]
        stop: bool,
    },
    /// Mirror the holds of this pod's sandboxes, and pass their answers back
    Sidecar(sidecar::Pod),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run(Arguments::parse()).await.map_or_else(
        |error| {
            complain(&error);
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn run(Arguments { namespace, context, command }: Arguments) -> Result<()> {
    let mut config = match context {
        Some(_) => Config::from_kubeconfig(&KubeConfigOptions { context, ..KubeConfigOptions::default() }).await?,
        None => Config::infer().await?,
    };
    config.default_namespace = namespace.unwrap_or(config.default_namespace);
    let client = Client::try_from(config)?;
    match command {
        Command::Approve { name } => plugin::answer(client, &name, Verdict::Approve, None).await,
        Command::Deny { name, stop: true, .. } => plugin::answer(client, &name, Verdict::Stop, None).await,
        Command::Deny { name, message, .. } => plugin::answer(client, &name, Verdict::Deny, message).await,
        Command::Sidecar(pod) => sidecar::run(client, pod).await,
    }
}

/// The API server's errors can quote an object.
fn complain(error: &anyhow::Error) {
    let cause = error.chain().find_map(|cause| match cause.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(format!("{error}: {}", status.message)),
        _ => None,
    });
    eprintln!("syshold: {}", Escaped::new(&cause.unwrap_or_else(|| format!("{error:#}"))));
}
