//! What the supervisor answers, and what it lets the gate remember.

use std::net::SocketAddr;

use nix::errno::Errno;

use syshold_abi::steps;
pub use syshold_abi::{Marks, Place};

#[must_use]
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allow(Permit),
    /// The call fails with this error.
    Refuse(Errno),
    /// What was judged has changed while the call waited: look at the call afresh.
    Again,
    /// An open for writing passes, and nothing is remembered. Before anything is written to its file, the gate reports a
    /// [`Call::Staged`](super::Call::Staged). Any other call fails.
    Stage,
}

/// What becomes routine along with an allowed call. The default allows that one call and nothing more.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Permit {
    /// Added to the file that the call is about. For the source of a rename or a link they replace its marks, since
    /// its new name may be guarded. The other side of an exchange loses its marks.
    pub marks: Marks,
    /// The marks of the file that a create makes.
    pub created: Marks,
    /// The place of the directory that a create makes.
    pub created_place: Place,
    /// The place of the directory in which the call's file is.
    pub source_place: Place,
    /// The place of the directory that gains a name.
    pub entry_place: Place,
    /// The same connect by the same image, or a load of the same unchanged script, may pass without a question.
    pub repeat: bool,
    /// Marks and places are forgotten first, as when a directory is renamed.
    pub forget: bool,
    /// Where a connect or a send really goes, while the caller goes on seeing the address that it gave.
    pub redirect: Option<SocketAddr>,
}

impl Permit {
    /// A step has begun while the call waited. Undo may have heard of the call in the old one, so its marks are old too.
    pub fn outdate(&mut self) {
        for marks in [&mut self.marks, &mut self.created] {
            *marks = steps::lasting_marks(*marks);
        }
        for place in [&mut self.created_place, &mut self.source_place, &mut self.entry_place] {
            *place = steps::lasting_place(*place);
        }
    }
}
