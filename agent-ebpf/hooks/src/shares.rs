//! Each user's share of the tables that refuse an entry when they are full.

use aya_ebpf::macros::btf_map;
use syshold_abi::{SHARES, Sandbox};

use crate::kernel::{self, Array};

#[derive(Clone, Copy)]
pub enum Share {
    Holds,
    OpenScripts,
    Staged,
}

/// By account, the entries that the hooks have added and not removed.
#[btf_map]
static TAKEN: Array<[u64; 3], { Sandbox::LIMIT }> = Array::new();
/// By account, the holds that the daemon has removed. Only it writes here.
#[btf_map]
static WITHDRAWN: Array<u64, { Sandbox::LIMIT }> = Array::new();

impl Share {
    /// Of the whole table.
    pub const fn capacity(self) -> usize {
        match self {
            Self::Holds => 1 << 15,
            Self::OpenScripts => 1 << 16,
            Self::Staged => 1 << 12,
        }
    }

    /// Has `insert` add an entry if the account has room for one, and counts it.
    #[inline(always)]
    pub fn admit(self, account: u32, insert: impl FnOnce() -> bool) -> bool {
        let is_in = self.count(account, 1) < (self.capacity() / SHARES) as i64 && insert();
        if !is_in {
            self.release(account);
        }
        is_in
    }

    /// An entry has been removed.
    #[inline(always)]
    pub fn release(self, account: u32) {
        self.count(account, -1);
    }

    /// Gives the count from before.
    #[inline(never)]
    fn count(self, account: u32, change: i64) -> i64 {
        let (Some(taken), Some(withdrawn)) = (TAKEN.get(&account), WITHDRAWN.get(&account)) else { return i64::MAX };
        match self {
            Self::Holds => kernel::add(&mut taken[0], change).wrapping_sub(*withdrawn),
            Self::OpenScripts => kernel::add(&mut taken[1], change),
            Self::Staged => kernel::add(&mut taken[2], change),
        }
        .cast_signed()
    }
}
