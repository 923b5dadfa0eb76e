//! One line of a plan.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::Fate;
use crate::undo::tree::{Node, Tree};

/// One path that is not as it was.
pub struct Step {
    /// Where the file will be, or where it is if it is to be removed.
    pub path: PathBuf,
    pub caveat: Option<Caveat>,
    /// It is left as it is.
    pub is_skipped: bool,
    /// Where it is now, if it is to be renamed.
    pub(crate) from: Option<PathBuf>,
    pub(super) git_dir: Option<PathBuf>,
    pub(in crate::undo) node: Node,
    pub(in crate::undo) fate: Fate,
    /// The names as they are now. All steps of a plan share it.
    pub(in crate::undo) tree: Arc<Tree>,
}

/// Why a step is not simply the reverse of what the run did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caveat {
    ChangedSince,
    ChangedOutside,
    RepositoryMovedOn,
    /// Changed since too, but only in a way that is no work of anybody's.
    TouchedSince,
    DeletedSince,
    NotSaved,
}

/// What a caveat alone does not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Remark {
    Merged,
    /// It goes back only as far as a version that somebody else wrote.
    Partial,
    /// A directory that the run made, and that stays because of what else is in it.
    Occupied,
    /// Somebody else's file, at a name that the sandbox had left empty.
    Bystander,
    NameTaken,
    Vanished,
}

impl Step {
    /// What undo does to the path.
    pub fn verb(&self) -> &'static str {
        let Fate { now, goal, remark, .. } = &self.fate;
        match remark {
            _ if self.is_skipped => "leave",
            Some(Remark::Occupied) => "keep",
            _ if !goal.state.exists() => "remove",
            _ if !now.exists() => "restore",
            Some(Remark::Merged) => "merge",
            _ if goal.state.matches(now) => "move",
            _ => "revert",
        }
    }

    pub fn is_directory(&self) -> bool {
        let Fate { now, goal, .. } = &self.fate;
        if goal.state.exists() { goal.state.is_directory() } else { now.is_directory() }
    }

    pub fn git_dir(&self) -> Option<&Path> {
        self.git_dir.as_deref()
    }

    pub(crate) fn is_occupied(&self) -> bool {
        self.fate.remark == Some(Remark::Occupied)
    }

    /// Whether it changes anything.
    pub(crate) fn is_active(&self) -> bool {
        !self.is_skipped && !self.is_occupied()
    }

    /// Whether `--force` would go further.
    pub(crate) fn is_held_back(&self) -> bool {
        (self.is_skipped || self.fate.remark == Some(Remark::Partial)) && self.caveat.is_some_and(Caveat::is_conflict)
    }

    pub(crate) fn explanation(&self) -> Option<String> {
        let remark = match self.fate.remark {
            Some(Remark::Merged) => "changes from outside stay",
            Some(Remark::Partial) => "only as far as a version from outside",
            Some(Remark::NameTaken) => "something else is in its old place",
            Some(Remark::Vanished) => "it was renamed, and then deleted from outside",
            Some(Remark::Occupied | Remark::Bystander) | None => return self.caveat.map(|caveat| caveat.to_string()),
        };
        Some(remark.to_owned())
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {:?} from {:?}: {:?}", self.verb(), self.path, self.from, self.explanation())
    }
}

impl Caveat {
    /// Whether going ahead would undo something that the sandbox did not do.
    pub fn is_conflict(self) -> bool {
        matches!(self, Self::ChangedSince | Self::ChangedOutside | Self::RepositoryMovedOn)
    }
}

impl fmt::Display for Caveat {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::ChangedSince | Self::TouchedSince => "changed after the run",
            Self::ChangedOutside => "changed from outside during the run",
            Self::RepositoryMovedOn => "the repository has moved on",
            Self::DeletedSince => "deleted after the run",
            Self::NotSaved => "its old content could not be saved",
        })
    }
}
