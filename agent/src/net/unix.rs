//! Connections to unix sockets.

use std::{ffi::OsStr, io, os::unix::fs::FileTypeExt};

use nix::errno::Errno;

use super::{Listener, Network, Origin, Route, connection};
use crate::{
    action::{Action, Facts, Target},
    call::{Object, Permit},
};

/// These would look names up for the sandbox. Finding them absent, libc turns to port 53.
const NAME_SERVICES: [&str; 4] = ["/run/nscd", "/var/run/nscd", "/run/systemd/resolve", "/run/avahi-daemon"];
/// Libc tries these by itself, and does without them.
const LIBC_SERVICES: [&str; 5] =
    ["/run/systemd/userdb", "/run/systemd/machine", "/var/lib/sss/pipes", "/run/systemd/journal/dev-log", "/dev/log"];

impl Network {
    pub(super) fn connect_file(&self, file: &Object, origin: Origin<'_>) -> Route {
        let is_among = |services: &[&str]| services.iter().any(|service| file.path.starts_with(service));
        let action: Action = connection(Target::Path(file.path.clone()), Facts::UNIX | origin.history);
        if file.own {
            Route::Free(Permit::default())
        } else if is_among(&NAME_SERVICES) || is_among(&LIBC_SERVICES) && self.holds(&action, origin) {
            Route::Refuse(Errno::ENOENT)
        } else if !file.metadata.file_type().is_socket() || file.is_stale_socket() {
            Route::Refuse(Errno::ECONNREFUSED)
        } else {
            Route::Gated(action, Permit::default())
        }
    }

    pub(super) fn connect_abstract(&self, name: &OsStr, origin: Origin<'_>) -> io::Result<Route> {
        let action: Action = connection(Target::Abstract(name.to_owned()), Facts::UNIX | origin.history);
        Ok(match self.sockets.at_name(name)? {
            Listener::Own => Route::Free(Permit::default()),
            Listener::None => Route::Refuse(Errno::ECONNREFUSED),
            Listener::Outside => Route::Gated(action, Permit::default()),
        })
    }
}
