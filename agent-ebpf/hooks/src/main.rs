//! The eBPF programs. `hooks` says what is routine, `hold` stops the rest, and `kernel` reads the kernel's structures.
//!
//! Nothing here may panic, since the verifier would refuse the loop that follows.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod draft;
mod hold;
mod hooks;
mod kernel;
mod marks;
mod moves;
mod sandbox;
mod seals;
mod shares;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
