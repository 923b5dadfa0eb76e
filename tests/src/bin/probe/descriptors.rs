//! Passing an open file from one process to another.

use std::{
    fs::File,
    io::{IoSlice, IoSliceMut, Write},
    os::{
        fd::{AsRawFd, FromRawFd, RawFd},
        unix::net::{UnixListener, UnixStream},
    },
};

use anyhow::{Result, bail};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

pub fn give(socket: &str, path: &str) -> Result<()> {
    let peer: UnixStream = UnixStream::connect(socket)?;
    let file: File = File::options().write(true).open(path)?;
    let rights: [RawFd; 1] = [file.as_raw_fd()];
    let control: [ControlMessage; 1] = [ControlMessage::ScmRights(&rights)];
    sendmsg::<()>(peer.as_raw_fd(), &[IoSlice::new(b"x")], &control, MsgFlags::empty(), None)?;
    Ok(())
}

pub fn take(socket: &str) -> Result<()> {
    let (peer, _) = UnixListener::bind(socket)?.accept()?;
    let (mut byte, mut control): ([u8; 1], Vec<u8>) = ([0], nix::cmsg_space!(RawFd));
    let mut data: [IoSliceMut; 1] = [IoSliceMut::new(&mut byte)];
    let message = recvmsg::<()>(peer.as_raw_fd(), &mut data, Some(&mut control), MsgFlags::empty())?;
    let Some(ControlMessageOwned::ScmRights(rights)) = message.cmsgs()?.next() else { bail!("no descriptor came") };
    // SAFETY: the kernel has just made this descriptor for us.
    let mut file: File = unsafe { File::from_raw_fd(rights[0]) };
    Ok(file.write_all(b"written through a passed descriptor\n")?)
}
