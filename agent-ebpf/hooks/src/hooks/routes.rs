//! Sending an allowed connect where it really goes, and showing the caller the address that it gave.
//!
//! An LSM hook cannot change an address. These cgroup programs run after it, and let nothing pass that it has not seen.

use aya_ebpf::{
    macros::{btf_map, cgroup_sock_addr},
    programs::SockAddrContext,
};
use syshold_abi::Address;

use crate::{
    kernel::{Cache, Routed, Sock, errno::UNHEARD},
    sandbox::Outcome,
};

const REFUSE: i32 = 0;
const PASS: i32 = 1;
/// As an address's tag.
const BACKWARDS: u32 = 1;

#[repr(C)]
pub struct Keyed {
    pub owner: u64,
    pub address: Address,
}

/// By a socket's cookie: from the address given to the real one, and back where they differ.
#[btf_map]
static ROUTES: Cache<Keyed, Address, { 1 << 15 }> = Cache::new();

#[inline(always)]
pub fn exists(sock: Sock, given: &Address) -> bool {
    ROUTES.get(&Keyed { owner: sock.cookie(), address: *given }).is_some()
}

#[inline(always)]
pub fn add(sock: Sock, given: &Address, real: &Address) -> Outcome {
    let owner: u64 = sock.cookie();
    if real != given {
        ROUTES.insert(&Keyed { owner, address: Address { tag: BACKWARDS, ..*real } }, given);
    }
    ROUTES.insert(&Keyed { owner, address: *given }, real).then_some(()).ok_or(UNHEARD)
}

#[inline(always)]
fn outwards<const WIDE: bool>(context: SockAddrContext) -> i32 {
    let mut call: Routed<WIDE> = Routed::new(context);
    let key: Keyed = Keyed { owner: call.cookie(), address: call.address() };
    match ROUTES.get(&key) {
        Some(real) if WIDE || real.is_mapped() => call.set(real),
        // A send on a connected socket, which names no address.
        None if key.address.port == 0 => {}
        _ => return REFUSE,
    }
    PASS
}

#[inline(always)]
fn inwards<const WIDE: bool>(context: SockAddrContext) -> i32 {
    let mut call: Routed<WIDE> = Routed::new(context);
    let key: Keyed = Keyed { owner: call.cookie(), address: Address { tag: BACKWARDS, ..call.address() } };
    if let Some(given) = ROUTES.get(&key) {
        call.set(given);
    }
    PASS
}

macro_rules! programs {
    ($($name:ident => $body:expr,)*) => {$(
        #[cgroup_sock_addr($name)]
        fn $name(context: SockAddrContext) -> i32 {
            $body(context)
        }
    )*};
}

programs! {
    connect4 => outwards::<false>,
    connect6 => outwards::<true>,
    sendmsg4 => outwards::<false>,
    sendmsg6 => outwards::<true>,
    recvmsg4 => inwards::<false>,
    recvmsg6 => inwards::<true>,
    getpeername4 => inwards::<false>,
    getpeername6 => inwards::<true>,
}
