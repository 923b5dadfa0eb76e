//! What has two readings, or cannot be read, is not forwarded as it came.

use syshold_tests::{World, matches};

use crate::{heard, held, routine, world};

/// Sends these bytes to `api.test` with no TLS, and returns the replies.
fn raw(request: &str) -> String {
    format!(
        "python3 -c 'import socket, sys; s = socket.create_connection((\"api.test\", 8088))
s.sendall(sys.argv[1].encode().decode(\"unicode_escape\").encode()); print(s.makefile().read())' '{request}'"
    )
}

#[track_caller]
fn is_refused(world: &World, script: &str, cause: &str) {
    world.forget_seen();
    world.run(&[], script).says(cause);
    assert_eq!(heard(world), Vec::<String>::new(), "{script}");
}

#[test]
fn a_request_with_two_lengths_smuggles_nothing() {
    let world = world();
    let hidden = r"0\r\n\r\nDELETE /items HTTP/1.1\r\nHost: api.test\r\nConnection: close\r\n\r\n";
    for lengths in [
        r"Content-Length: 70\r\nTransfer-Encoding: chunked",
        r"Transfer-Encoding: chunked\r\nContent-Length: 70",
        r"Content-Length: 5\r\nContent-Length: 70",
        r"Transfer-Encoding: gzip, chunked",
    ] {
        let ran =
            world.run(&[], &raw(&format!(r"POST /echo HTTP/1.1\r\nHost: api.test\r\n{lengths}\r\n\r\n{hidden}"))).ok();
        // Either it is refused, or the server gets one length and none of the hidden request.
        let is_normal = ran.stdout.contains("200 OK") && !ran.stdout.contains("content-length: 70");
        assert!(is_normal || ran.stdout.starts_with("HTTP/1.1 40") && ran.stderr.contains("api.test"), "{ran}");
        assert!(
            heard(&world).iter().all(|request| request == "POST api.test/echo") && !ran.stdout.contains("\nDELETE")
        );
    }
}

#[test]
fn another_host_is_not_reached_through_an_opened_one() {
    let world = world();
    for (client, cause) in [
        ("-H 'Host: other.test' https://api.test/", "names the host other.test"),
        ("--http1.1 -H 'Host: other.test' https://api.test/", "names the host other.test"),
        ("--http1.1 --request-target https://other.test/ https://api.test/", "names the host other.test"),
        ("--connect-to other.test:443:api.test:443 https://other.test/", "it asks for other.test"),
    ] {
        is_refused(&world, &format!("curl -s {client}"), cause);
        world.sh(&format!("curl -s {client}")).ok();
        assert_eq!(heard(&world), ["GET other.test/"]);
    }
}

#[test]
fn a_path_is_judged_and_sent_in_one_form() {
    let world = world();
    let put = |path: &str| format!("curl -s --path-as-is -X PUT 'https://api.test{path}'");
    routine(&world, &put("/items/../%64rafts/./a%2fb"));
    assert_eq!(heard(&world), ["PUT api.test/drafts/a%2Fb"]);
    is_refused(&world, &put("/drafts/%2e%2e/send"), "denied request PUT api.test:443/send");
    is_refused(&world, &put("/drafts/..%2Fsend"), "hides a `..`");
    is_refused(&world, &(put("/drafts/a") + " -H 'X-Original-URL: /send'"), "names another path");
    is_refused(&world, "curl -s -H 'X-HTTP-Method-Override: DELETE' https://api.test/a", "denied request DELETE");
}

#[test]
fn a_server_that_the_user_does_not_trust_gets_nothing() {
    let world = world();
    is_refused(&world, "curl -sk https://untrusted.test/", "its certificate is from no authority that you trust");
    assert!(
        world.run(&[], "curl -s https://untrusted.test/").stdout.starts_with("syshold: sent nothing to untrusted.test")
    );
    world.sh("curl -sfk https://untrusted.test/").ok();
}

#[test]
fn a_client_that_pins_is_named() {
    let world = world();
    world.sh("cp $MOCK_CA theirs.pem").ok();
    let key = format!("--pinnedpubkey sha256//{}=", "A".repeat(43));
    for pin in ["--cacert theirs.pem", &key] {
        is_refused(
            &world,
            &format!("curl -s {pin} https://api.test/"),
            "curl left api.test:443 on seeing syshold's certificate",
        );
    }
    assert!(!routine(&world, "curl -s https://api.test/").stderr.contains("certificate"));
}

#[test]
fn other_protocols_and_quic_are_refused() {
    let world = world();
    for (script, arrival, cause) in [
        ("printf 'SET key 1\\r\\n' | nc -w 20 api.test 5432", "tcp 5432", "carries no sound HTTP"),
        ("python3 -c 'import socket; socket.socket(type=2).sendto(b\"x\", (\"api.test\", 9999))'", "udp 9999", "QUIC"),
    ] {
        world.run(&[], script).says(cause);
        assert!(!world.seen().contains(arrival));
        world.sh(script).ok();
        assert!(world.seen().contains(arrival));
    }
}

#[test]
fn a_head_past_its_limit_is_refused() {
    let world = world();
    let script =
        "head -c 70000 /dev/zero | tr '\\0' a | sed 's/^/X: /' > head; curl -s --http1.1 -H @head https://api.test/";
    is_refused(&world, script, "its head is larger than 64 KiB");
}

#[test]
fn a_body_past_its_limit_asks_and_says_that_it_was_not_read() {
    let world = world();
    let (job, hold) = held(&world, "head -c 17000000 /dev/zero > data; curl -sf -T data https://api.test/files/");
    assert!(hold["tier"] == "ask" && matches(&hold, "details", "larger than 16.0 MiB and was not read"), "{hold}");
    world.approve(&hold, &[]);
    job.wait().ok();
    assert_eq!(heard(&world), ["PUT api.test/files/data"]);
}

#[test]
fn the_proxy_serves_no_socket_but_those_that_were_sent_to_it() {
    let world = world();
    let job = world.start_paused(world.sandbox(&[], &format!("curl -s https://api.test/; {}", syshold_tests::PAUSE)));
    let ports = format!("ss -Hltnp | grep pid={}, | grep -o '127.0.0.1:[0-9]*'", job.pid());
    let tries =
        world.root_sh(&format!("for at in $({ports}); do curl -sm 2 -H 'Host: api.test' $at/b; echo $?; done")).stdout;
    assert!(tries.lines().any(|status| ["52", "56"].contains(&status)), "{tries}");
    assert_eq!(heard(&world), ["GET api.test/"]);
}
