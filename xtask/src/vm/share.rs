//! Serves the host's files to a guest, read-only.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use nix::unistd::{Group, getegid};

use super::qemu::Process;
use crate::host::as_root;

/// QEMU 7.2's virtiofsd has no read-only switch, so it serves read-only binds in a mount namespace of its own.
const SERVE: &str = r#"
set -e
root=$1 socket=$2 group=$3
shift 3
for mount in "$@"; do mount --bind -o ro "$mount" "$root$mount"; done
exec /usr/lib/qemu/virtiofsd --socket-path="$socket" --socket-group="$group" -o source="$root",cache=always,sandbox=chroot
"#;

pub const SOCKET: &str = "files.sock";

/// Starts the server on [`SOCKET`] in `job`. It serves the root file system and those on which `wanted` paths lie.
pub fn serve(job: &Path, wanted: &[PathBuf]) -> Result<Process> {
    let [root, socket, log] = ["root", SOCKET, "files.log"].map(|name| job.join(name));
    fs::create_dir(&root)?;
    let group: Group = Group::from_gid(getegid())?.context("this user's group has no name")?;
    let mut command: Command = as_root("unshare");
    command
        .args(["--mount", "sh", "-c", SERVE, "serve"])
        .args([&root, &socket])
        .arg(group.name)
        .args(mounts_for(&fs::read_to_string("/proc/self/mounts")?, wanted))
        .stdin(Stdio::null())
        .stderr(File::create(&log)?);
    let mut server: Process = Process::start(&mut command)?;
    while !socket.exists() {
        if server.has_ended()? {
            bail!("virtiofsd did not start: {}", fs::read_to_string(log)?);
        }
        thread::sleep(Duration::from_millis(20));
    }
    Ok(server)
}

/// The mount points that lead to a wanted path, parents first.
fn mounts_for(table: &str, wanted: &[PathBuf]) -> Vec<PathBuf> {
    let mut points: Vec<PathBuf> = table
        .lines()
        .filter_map(|line| line.split(' ').nth(1))
        .map(|point| PathBuf::from(point.replace(r"\040", " ")))
        .filter(|point| wanted.iter().any(|path| path.starts_with(point)))
        .chain([PathBuf::from("/")])
        .collect();
    points.sort();
    points.dedup();
    points
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mounts_on_the_way_to_a_wanted_path_are_served() {
        let table = "b /home/my\\040code xfs rw\na /home ext4 rw\nproc /proc proc rw\nc /home/my ext4 rw\n";
        let served = mounts_for(table, &["/home/my code/syshold".into()]);
        assert_eq!(served, ["/", "/home", "/home/my code"].map(PathBuf::from));
    }
}
