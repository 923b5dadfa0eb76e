//! How a person sees and answers holds: at a prompt on the sandbox's terminal, or from elsewhere over a socket.

mod board;
pub mod control;
mod desk;
mod hold;
mod line;
mod notify;
pub mod prompt;
mod pty;
mod relay;
mod screen;
mod status;
mod tty;
pub mod watch;

pub use desk::Desk;
pub use hold::{Answer, Hold, HoldId, Scope};
pub use status::{Budget, Status};
pub use tty::has_terminal;
