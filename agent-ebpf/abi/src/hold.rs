//! A call that waits, and the answer that ends the wait.

use bytemuck::{Pod, Zeroable};

use crate::{Address, Marks, Place, steps};

/// Names a hold by its thread and by all its operands, so a call that differs in anything is a new one.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct HoldKey {
    pub digest: u64,
    /// In the host's pid namespace.
    pub tid: u64,
    /// That of its [`crate::Sandbox`].
    pub account: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Hold {
    /// The key's again: the kernel may reuse an entry while a hook reads it.
    pub digest: u64,
    pub serial: u64,
    /// The report's. If it has changed by the time of an answer that allows, the call is held afresh.
    pub number: u64,
    /// On the monotonic clock, in nanoseconds. Past it, a call with no answer is denied.
    pub deadline: u64,
    pub answer: RawVerdict,
}

impl Hold {
    /// How long a call restarts if the daemon neither answers nor parks it.
    pub const PATIENCE_NANOS: u64 = 10_000_000_000;
}

bitflags::bitflags! {
    /// Empty while the call waits.
    #[repr(transparent)]
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
    pub struct Ruling: u8 {
        const ALLOW = 1 << 0;
        const REFUSE = 1 << 1;
        /// The same connect or load may pass again.
        const REPEAT = 1 << 2;
        /// The file was not judged as code: its bytes are not guarded, and a repeat is not reported.
        const UNSEALED = 1 << 3;
        const REDIRECT = 1 << 4;
        /// Marks and places are forgotten first.
        const FORGET = 1 << 5;
        /// Only an open passes, and the first write to its file is held.
        const STAGE = 1 << 6;
    }
}

/// A verdict as the hooks read it. They install its marks themselves, on the objects that the restarted call names.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct RawVerdict {
    pub ruling: Ruling,
    pub marks: Marks,
    pub created: Marks,
    pub created_place: Place,
    pub source_place: Place,
    pub entry_place: Place,
    pub errno: u16,
    pub redirect: Address,
}

impl RawVerdict {
    pub fn refusal(errno: u16) -> Self {
        Self { ruling: Ruling::REFUSE, errno, ..Self::default() }
    }

    /// A step has begun while the call waited. Undo may have heard of the call in the old one, so its marks are old too.
    #[inline(always)]
    pub fn outdate(&mut self) {
        (self.marks, self.created) = (steps::lasting_marks(self.marks), steps::lasting_marks(self.created));
        self.created_place = steps::lasting_place(self.created_place);
        self.source_place = steps::lasting_place(self.source_place);
        self.entry_place = steps::lasting_place(self.entry_place);
    }

    /// A refusal that is no verdict. The hook counts it.
    pub fn unheard() -> Self {
        Self::refusal(0)
    }
}
