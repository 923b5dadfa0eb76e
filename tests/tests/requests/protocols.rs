//! What passes through the proxy works as it would without it.

use syshold_tests::wait_until;

use crate::{heard, routine, world, world_with};

#[test]
fn each_version_of_http_arrives_as_it_was_sent() {
    let world = world();
    for client in [
        "--http1.1 https://api.test",
        "--http2 https://api.test",
        "-6 https://api.test",
        "--tls-max 1.2 https://api.test",
        "http://api.test:8088",
        "--http2-prior-knowledge http://api.test:8088",
    ] {
        let script = format!("curl -sf -H 'X-Mine: a  b' -d 'the body' {client}'/echo?q=%7e' | sort");
        assert_eq!(routine(&world, &script).stdout, world.sh(&script.replace("-6", "")).ok().stdout, "{client}");
    }
}

#[test]
fn a_large_upload_streams_whole() {
    let world = world();
    world.sh("head -c 17000000 /dev/urandom > data").ok();
    let digest = world.sh("sha256sum data").ok().stdout;
    for client in ["--http1.1 -T data", "--http1.1 -T - < data", "--http2 -T - < data"] {
        assert_eq!(routine(&world, &format!("curl -sf {client} https://api.test/sha256")).stdout, digest[..64]);
    }
}

#[test]
fn one_connection_serves_many_requests_though_the_server_closes_its_own() {
    let world = world();
    let script = "curl -s --http1.1 -w %{num_connects} 'https://api.test/{a,b,close,c,close,d}'";
    assert_eq!(routine(&world, script).stdout, "{}1{}0{}0{}0{}0{}0");
    assert_eq!((heard(&world).len(), world.seen().matches("tcp 443").count()), (6, 3));
}

#[test]
fn each_event_comes_before_the_next_is_sent() {
    for version in ["--http1.1", "--http2"] {
        let world = world();
        let job = world.start(world.sandbox(&[], &format!("curl -sN {version} https://api.test/events")));
        for count in 1..3 {
            wait_until("an event", || job.stdout().matches("data: tick").count() == count);
            world.sh("curl -s https://api.test/next").ok();
        }
    }
}

/// Sends its second message only once it has the reply to its first.
const STREAM: &str = r#"node -e '
const session = require("http2").connect("https://api.test");
const call = session.request({ ":method": "POST", ":path": "/grpc", te: "trailers" }, { waitForTrailers: false });
call.write("one");
call.on("data", (data) => { console.log(`${data}`); if (`${data}` == "one") call.end("two"); });
call.on("trailers", (trailers) => console.log("status", trailers["grpc-status"])).on("close", () => session.close());
'"#;

#[test]
fn a_stream_goes_both_ways_and_ends_in_trailers() {
    assert_eq!(routine(&world(), STREAM).stdout, "one\ntwo\nstatus 0\n");
}

#[test]
fn a_held_stream_that_waits_for_a_reply_asks_and_goes_on() {
    let world = world_with("[[rule]]\nid = 'look'\naction = 'request'\nurl_path = '/grpc'\ntier = 'judge'");
    let (job, hold) = crate::held(&world, STREAM);
    assert!(hold["tier"] == "ask" && hold["details"].to_string().contains("was not read"), "{hold}");
    world.approve(&hold, &[]);
    assert_eq!(job.wait().ok().stdout, "one\ntwo\nstatus 0\n");
}

#[test]
fn a_websocket_is_one_request() {
    let world = world();
    let script = r#"python3 -c '
import socket, ssl
peer = ssl.create_default_context().wrap_socket(socket.create_connection(("api.test", 443)), server_hostname="api.test")
peer.sendall(b"GET /socket HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
assert peer.recv(999).startswith(b"HTTP/1.1 101")
peer.sendall(b"any bytes")
print(peer.recv(999).decode())'"#;
    assert_eq!(routine(&world, script).stdout, "any bytes\n");
    assert!(world.decisions().iter().any(|decision| decision["facts"].to_string().contains("websocket")));
}

#[test]
fn a_name_from_the_hosts_file_is_opened_and_so_is_its_address() {
    let world = world();
    world.root_sh("echo 203.0.113.10 api.test other.test >> /etc/hosts").ok();
    routine(&world, "curl -sf https://api.test/a http://203.0.113.10:8088/b");
    let writes = "curl -s -d x https://api.test/c http://203.0.113.10:8088/d http://other.test:8088/e";
    assert_eq!(world.run(&[], writes).stdout.matches("syshold: ").count(), 3);
    assert_eq!(heard(&world), ["GET api.test/a", "GET 203.0.113.10/b"]);
}
