//! Paths that were released, for what has since moved or been renamed. They keep working, and nothing here uses them.

use anyhow::Result;
use nix::errno::Errno;

use crate::{
    action::{Action, Lineage, Ruling},
    assess::{Assessor, IsOwn, Plan},
    call::{Permit, Request, Verdict, Watch},
    floor::{Launch, Running},
    gate::{Gate, Sink, ebpf::Daemon},
    net::{Lookup, Resolution},
    supervisor::Ready,
    undo::Change,
};

impl Daemon {
    pub fn start(self, launch: Launch, watch: &Watch, sink: Sink) -> Result<(Box<dyn Gate>, Running)> {
        Ready::Ebpf(self).start(launch, watch, sink)
    }
}

pub fn start_seccomp(launch: Launch, watch: &Watch, sink: Sink) -> Result<(Box<dyn Gate>, Running)> {
    Ready::Seccomp.start(launch, watch, sink)
}

/// Now the crate `syshold-daemon`.
#[doc(hidden)]
#[deprecated = "internal to syshold"]
pub mod daemon {
    pub use syshold_daemon::{DEFAULT_SOCKET, btf, check_host, clean, serve, serve_one};

    pub mod wire {
        pub use syshold_daemon::wire::{Notice as Reply, *};
    }
}

/// Now the crate `syshold-sys`.
#[doc(hidden)]
#[deprecated = "internal to syshold"]
pub mod sys {
    pub use syshold_sys::{bpf, files, socket, terminal};

    pub mod notify {
        use std::ffi::{CStr, c_int};

        pub use syshold_sys::notify::*;

        // Not re-exports: a generic path would refuse a caller's `&String`.
        pub fn set_xattr(path: &str, name: &CStr, value: &[u8], flags: c_int) -> nix::Result<()> {
            super::files::set_xattr(path, name, value, flags)
        }

        pub fn remove_xattr(path: &str, name: &CStr) -> nix::Result<()> {
            super::files::remove_xattr(path, name)
        }
    }

    pub mod process {
        pub use syshold_sys::{process::*, unsound::*};
    }
}

/// Now `call` and `action` in the crate `syshold-core`.
pub(crate) mod gate {
    pub use syshold_core::{
        action::Backend,
        call::{
            Actor, Call, CallId, Entry, Event, Exec, ImageId, Interpreter, Load, Marks, Names, Object, Passed, Pattern,
            Peer, Permit as Leave, Place, Protocol, Request, Shape, Unreadable, Verdict, Watch,
        },
    };
}

#[must_use]
#[derive(Debug)]
pub enum Assessment {
    Routine(Permit),
    Refuse(Errno),
    Again,
    Actions { actions: Vec<Action>, changes: Vec<Change>, leave: Permit },
}

impl Assessor {
    pub fn assess(&mut self, request: &Request, lineage: &Lineage, is_own: IsOwn<'_>) -> Assessment {
        if self.crossings(&request.call).map_or(true, |crossings| !crossings.is_empty()) {
            return Assessment::Refuse(Errno::EACCES);
        }
        match self.plan(request, lineage, is_own) {
            Ok(Plan { actions, changes, permit }) if actions.is_empty() && changes.is_empty() => {
                Assessment::Routine(permit)
            }
            Ok(Plan { actions, changes, permit }) => Assessment::Actions { actions, changes, leave: permit },
            Err(Verdict::Allow(permit)) => Assessment::Routine(permit),
            Err(Verdict::Refuse(errno)) => Assessment::Refuse(errno),
            Err(Verdict::Again | Verdict::Stage) => Assessment::Again,
        }
    }
}

#[must_use]
#[derive(Debug, PartialEq, Eq)]
pub enum Resolved {
    Reached(Permit),
    Failed { errno: Errno, note: String },
    Held { action: Action, ruling: Ruling, leave: Permit },
}

impl Lookup {
    pub fn run(self) -> Resolved {
        match self.resolve() {
            Resolution::Reached(permit) => Resolved::Reached(permit),
            Resolution::Failed { errno, note } => Resolved::Failed { errno, note },
            Resolution::Held { action, ruling, permit } => Resolved::Held { action, ruling, leave: permit },
        }
    }
}
