//! A message as a caller lays it out for `sendmsg` or `recvmsg`.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use bytemuck::{Pod, Zeroable};
use nix::errno::Errno;
use syshold_abi::routine;

use super::caller::Caller;

/// The kernel's `UIO_MAXIOV`, for the parts of a message and for the messages of a call.
pub const COUNT_LIMIT: u64 = 1024;
pub const CONTROL_LIMIT: u64 = 128 * 1024;
/// The kernel's `SCM_MAX_FD`.
const DESCRIPTOR_LIMIT: usize = 253;
const CONTROL_HEADER: usize = size_of::<libc::cmsghdr>();

/// A `msghdr`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Header {
    pub name: u64,
    pub name_length: i32,
    _padding: u32,
    parts: u64,
    part_count: u64,
    pub control: u64,
    pub control_length: u64,
    pub flags: u64,
}

/// The addresses and lengths of a message's parts.
pub struct Parts(pub Vec<[u64; 2]>);

impl Parts {
    pub fn read(caller: Caller, header: &Header) -> nix::Result<Self> {
        if header.part_count > COUNT_LIMIT {
            return Err(Errno::EMSGSIZE);
        }
        let mut parts: Vec<[u64; 2]> = vec![[0; 2]; header.part_count as usize];
        caller.read(header.parts, bytemuck::cast_slice_mut(&mut parts))?;
        if parts.iter().any(|&[_, length]| length > i64::MAX as u64) { Err(Errno::EINVAL) } else { Ok(Self(parts)) }
    }

    /// No call moves more than this.
    pub fn length(&self) -> usize {
        self.0.iter().fold(0, |sum, &[_, length]| length.saturating_add(sum).min(i32::MAX as u64)) as usize
    }

    /// Calls `copy` with each piece of `buffer` and its place in the caller, the message's first `skip` bytes left out.
    pub fn spread(
        &self,
        mut skip: usize,
        mut buffer: &mut [u8],
        copy: impl Fn(u64, &mut [u8]) -> nix::Result<()>,
    ) -> nix::Result<()> {
        for &[address, length] in &self.0 {
            let skipped: usize = skip.min(length as usize);
            let (piece, rest) = buffer.split_at_mut((length as usize - skipped).min(buffer.len()));
            if !piece.is_empty() {
                copy(address.wrapping_add(skipped as u64), piece)?;
            }
            (skip, buffer) = (skip - skipped, rest);
        }
        Ok(())
    }
}

/// Control messages in which the caller's descriptors and process id are replaced by ours.
#[derive(Default)]
pub struct Control {
    pub bytes: Vec<u8>,
    descriptors: Vec<OwnedFd>,
}

impl Control {
    pub fn read(caller: Caller, header: &Header) -> nix::Result<Self> {
        if header.control_length > CONTROL_LIMIT {
            return Err(Errno::ENOBUFS);
        }
        let given: Vec<u8> = caller.bytes(header.control, header.control_length as usize)?;
        let (mut control, mut rest): (Self, &[u8]) = (Self::default(), &given);
        // Only whole messages are copied, so the kernel finds none that this loop has not seen.
        while let Some(head) = rest.get(..CONTROL_HEADER) {
            let length: usize = bytemuck::pod_read_unaligned(&head[..8]);
            let mut data: Vec<u8> = rest.get(CONTROL_HEADER..length).ok_or(Errno::EINVAL)?.to_vec();
            control.translate(caller, bytemuck::pod_read_unaligned(&head[8..]), &mut data)?;
            control.bytes.extend(head.iter().chain(&data));
            control.bytes.resize(control.bytes.len().next_multiple_of(8), 0);
            rest = rest.get(length.next_multiple_of(8)..).unwrap_or_default();
        }
        Ok(control)
    }

    fn translate(&mut self, caller: Caller, level_and_type: [i32; 2], data: &mut [u8]) -> nix::Result<()> {
        let (words, _): (&mut [[u8; 4]], _) = data.as_chunks_mut();
        match (level_and_type, words) {
            ([libc::SOL_SOCKET, libc::SCM_RIGHTS], words) => {
                if self.descriptors.len() + words.len() > DESCRIPTOR_LIMIT {
                    return Err(Errno::EINVAL);
                }
                for word in words {
                    let copy: OwnedFd = caller.descriptor(RawFd::from_ne_bytes(*word))?;
                    *word = copy.as_raw_fd().to_ne_bytes();
                    self.descriptors.push(copy);
                }
            }
            ([libc::SOL_SOCKET, libc::SCM_CREDENTIALS], [pid, ..]) => {
                if i32::from_ne_bytes(*pid) != caller.pid()?.as_raw() {
                    return Err(Errno::EPERM);
                }
                *pid = std::process::id().to_ne_bytes();
            }
            _ if routine::reroutes(level_and_type) => return Err(Errno::EPERM),
            _ => {}
        }
        Ok(())
    }
}
