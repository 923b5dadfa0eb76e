//! What the supervisor says is about to happen.

use crate::call::{Entry, Object};

/// A change that is about to be allowed. The call may still fail, and nothing here assumes that it succeeds.
///
/// What the sandbox made in the same step may be given too, and saves nothing. Nothing inside a disposable place is
/// given.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a change lives only until its call is answered")]
pub enum Change {
    /// A file, directory or symlink will be made under this name.
    Create(Entry),
    /// Creations in this directory will no longer be reported, so it is listed when the step ends.
    Opened(Object),
    Write(Object),
    /// An open that can only append. A [`Change::Write`] comes before anything else is done through it.
    Append(Object),
    /// An unlink or an rmdir.
    Delete(Object),
    /// A change of mode, owner, extended attributes or times.
    Attributes(Object),
    /// With `exchange`, the victim moves to the source's name.
    Rename {
        source: Object,
        entry: Entry,
        victim: Option<Object>,
        exchange: bool,
    },
    Link {
        source: Object,
        entry: Entry,
    },
    /// A file or a whole tree will move to where changes are not reported, so all of it is saved now.
    Discard(Object),
    /// A file or a whole tree will be moved or linked from such a place.
    /// What it replaces is a [`Change::Delete`] of its own.
    Carry {
        source: Object,
        entry: Entry,
    },
}
