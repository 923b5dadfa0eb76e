//! Stands between a sandbox and its opened hosts. It turns each request into actions, and passes on only those that an
//! [`Overseer`] allows. It knows no policy.
//!
//! ```text
//! client -> connection -> head -> graphql, push -> Overseer -> upstream -> server
//!           (TLS)         (one reading)                        (TLS, and the user's own proxy)
//! ```
#![forbid(unsafe_code)]

mod authority;
mod body;
mod chain;
mod client;
mod connection;
mod delivery;
mod exchange;
mod forward;
pub mod graphql;
mod head;
mod listener;
mod preview;
pub mod push;
mod refusal;
mod reply;
mod roots;
mod secret;
mod upstream;
mod usage;

use std::{net::SocketAddr, sync::Arc};

use syshold_core::{
    action::{Action, Target, Tier},
    call::{Proxied, Usage},
};
use tokio::sync::oneshot;

pub use authority::Authority;
pub use chain::Chain;
pub use client::{Client, unix_peer};
pub use head::describe;
pub use listener::Proxy;
pub use roots::Roots;
pub use secret::Secret;

/// Decides for one connection, and knows who made it. Only [`Self::history`] may block.
pub trait Overseer: Send + Sync + 'static {
    /// The client's program, safe to print.
    fn program(&self) -> String;

    fn opens(&self, server: &Target) -> bool;

    /// The highest tier of these actions. Below [`Tier::Judge`] they are on record, and need not be asked about.
    fn screen(&self, actions: &[Action]) -> Tier;

    /// A refusal comes with its reason. Dropping the receiver withdraws the question.
    fn ask(&self, question: Proxied, client: Client) -> oneshot::Receiver<Result<(), String>>;

    /// What the client's repository proves of each update.
    fn history(&self, updates: &[push::Update]) -> Vec<push::History>;

    /// All of the sandbox's credentials, as this server is to see them.
    fn secrets(&self, server: &Target) -> Vec<Arc<dyn Secret>>;

    /// Whether this server is a model's, and there is a budget for it.
    fn meters(&self, server: &Target) -> bool;

    fn count(&self, usage: Usage);

    /// Tells the user. `message` is safe to print.
    fn note(&self, message: String);

    /// A client has seen our certificate and left.
    fn note_distrust(&self, server: &Target);
}

/// What is known of a socket before it connects to the proxy.
pub struct Route {
    pub destination: Destination,
    pub overseer: Arc<dyn Overseer>,
}

pub enum Destination {
    Server {
        names: Names,
        /// With none, it is reached through the user's proxy.
        address: Option<SocketAddr>,
    },
    /// The user's own proxy. The connect to it has not been decided: it is, if the client asks for an unopened host.
    UsersProxy { server: Target, connect: Action },
}

/// What a client may call the server that it has connected to.
#[derive(Clone, Debug)]
pub struct Names {
    /// Never empty. `/etc/hosts` can give one address several.
    pub opened: Vec<Target>,
    /// The address, if the client used that. It counts as the first name.
    pub alias: Option<Target>,
}

impl Names {
    /// The name that rules see, if a client may say this host and port.
    fn find(&self, host: &str, port: Option<u16>) -> Option<&Target> {
        let first = self.opened.first()?;
        let said = Target::at(host, port.or_else(|| Some(first.host_and_port()?.1))?);
        self.opened.iter().find(|name| **name == said).or(self
            .alias
            .as_ref()
            .filter(|it| **it == said)
            .and(Some(first)))
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, and the other provider takes minutes to build")]
fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
