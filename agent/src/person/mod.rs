//! How a person sees and answers holds: at a prompt on the sandbox's terminal, or from elsewhere over a socket.

mod board;
pub mod control;
mod desk;
mod hold;
mod line;
mod lines;
mod notify;
pub(crate) mod ntfy;
#[doc(hidden)]
#[deprecated = "internal to syshold"]
pub mod prompt;
mod pty;
mod relay;
mod screen;
mod status;
mod tty;
#[doc(hidden)]
#[deprecated = "internal to syshold"]
pub mod watch;

pub(crate) use board::Commitment;
#[doc(hidden)]
pub use desk::Desk;
pub use hold::{Answer, Hold, HoldId, Scope};
pub use status::{Budget, Status};
#[doc(hidden)]
pub use tty::has_terminal;
