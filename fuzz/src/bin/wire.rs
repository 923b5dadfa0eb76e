//! The frames between a supervisor and the daemon.

#![cfg_attr(fuzzing, no_main)]

use syshold_daemon::wire::{self, Notice, Order};

fn check(mut stream: &[u8]) {
    while let Some((header, rest)) = stream.split_first_chunk() {
        let Ok((tag, length)) = wire::parse_header(*header) else { return };
        let Some((frame, later)) = stream.split_at_checked(wire::HEADER + length) else { return };
        let body: &[u8] = &rest[..length];
        // The daemon is root, so it takes an order only in the one form in which it is written.
        if let Ok(order) = Order::parse(tag, body) {
            let mut written: Vec<u8> = Vec::new();
            order.write(&mut written);
            assert!(written == frame || matches!(order, Order::Hello(_)));
        }
        let _ = Notice::parse(tag, body);
        stream = later;
    }
}

syshold_fuzz::target!(check);
