//! Paths that were released, for what has since moved or been renamed. They keep working, and nothing here uses them.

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
    pub use syshold_sys::{bpf, files, notify, socket, terminal};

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
