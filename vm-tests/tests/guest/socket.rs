//! A bad message closes the connection that it came on, and no other.

use std::{
    io::ErrorKind,
    iter,
    os::{fd::AsRawFd, unix::net::UnixStream},
};

use nix::{
    errno::Errno,
    sys::socket::{AddressFamily, MsgFlags, Shutdown, SockFlag, SockType, UnixAddr, connect, send, shutdown, socket},
};
use syshold_tests::{World, patience};
use syshold_vm_tests::world;

/// Connects with whichever type of socket the daemon listens on.
fn call(world: &World) -> UnixStream {
    let address = UnixAddr::new(world.daemon_socket()).unwrap();
    let attempt = |kind| {
        let client = socket(AddressFamily::Unix, kind, SockFlag::SOCK_CLOEXEC, None)?;
        connect(client.as_raw_fd(), &address).map(|()| UnixStream::from(client))
    };
    let stream = attempt(SockType::Stream).or_else(|_: Errno| attempt(SockType::SeqPacket)).unwrap();
    stream.set_read_timeout(Some(patience())).unwrap();
    stream.set_write_timeout(Some(patience())).unwrap();
    stream
}

#[track_caller]
fn assert_closed(mut stream: UnixStream) {
    match std::io::copy(&mut stream, &mut std::io::sink()) {
        Ok(_) => {}
        Err(error) => assert_eq!(error.kind(), ErrorKind::ConnectionReset),
    }
}

#[test]
fn malformed_messages_do_not_disturb_a_sandbox() {
    let world = world();
    let job = world.start(world.sandbox(&["--on-hold", "wait"], "rm notes.md"));
    let hold = world.hold("notes.md");
    let _silent: Vec<UnixStream> = (0..4).map(|_| call(&world)).collect();

    let mut random = fastrand::Rng::with_seed(1);
    let noise = (1..40).map(|size| iter::repeat_with(|| random.u8(..)).take(size * size).collect());
    let crafted = [b"{}\n".into(), b"\x02\0\0\0{}".into(), vec![0; 64], vec![0xff; 64], vec![b'['; 100_000]];
    for message in crafted.into_iter().chain(noise) {
        let stream = call(&world);
        // The daemon may hang up before the end.
        let _ = send(stream.as_raw_fd(), &message, MsgFlags::MSG_NOSIGNAL);
        let _ = shutdown(stream.as_raw_fd(), Shutdown::Write);
        assert_closed(stream);
    }

    let endless = call(&world);
    let sent =
        (0..1024).try_for_each(|_| send(endless.as_raw_fd(), &[b'x'; 1 << 16], MsgFlags::MSG_NOSIGNAL).map(drop));
    assert!(matches!(sent, Err(Errno::EPIPE | Errno::ECONNRESET)), "64 MiB of one message: {sent:?}");

    world.run(&[], "rm README.md").ok();
    world.approve(&hold, &[]);
    job.wait().ok();
    assert!(!world.exists("notes.md"));
}
