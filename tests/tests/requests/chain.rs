//! Behind a proxy of the user's own.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use syshold_tests::{
    World,
    mocks::{LOOPBACK_HOST, WEB_PORT},
};

use crate::{heard, routine, world_with};

/// Each request's line, and whether it had a login.
type Log = Arc<Mutex<Vec<String>>>;

/// It sends every name to the mocks.
fn behind_proxy(more: &str, login: &str) -> (World, Log) {
    let (mut world, log) = (world_with(more), Log::default());
    let (listener, root) = (world.inside(|| TcpListener::bind("127.0.0.1:3128")).unwrap(), Arc::clone(&log));
    world.inside(|| {
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let log = Arc::clone(&root);
                thread::spawn(move || relay(&client, &log));
            }
        })
    });
    ["HTTPS_PROXY", "http_proxy"].iter().for_each(|name| world.export(name, format!("http://{login}localhost:3128")));
    (world, log)
}

fn relay(mut client: &TcpStream, log: &Log) -> io::Result<u64> {
    let (mut reader, mut head) = (BufReader::new(client.try_clone()?), String::new());
    while reader.read_line(&mut head)? > 2 {}
    let login = if head.to_lowercase().contains("proxy-authorization: basic ") { " with a login" } else { "" };
    log.lock().unwrap().push(format!("{}{login}", head.split(" HTTP/").next().unwrap()));
    let is_tunnel = head.starts_with("CONNECT");
    let mut server = TcpStream::connect((LOOPBACK_HOST, if is_tunnel { 443 } else { WEB_PORT }))?;
    if is_tunnel { client.write_all(b"HTTP/1.1 200 OK\r\n\r\n") } else { server.write_all(head.as_bytes()) }?;
    let mut back = server.try_clone()?;
    thread::spawn(move || io::copy(&mut reader, &mut server).and_then(|_| server.shutdown(Shutdown::Write)));
    io::copy(&mut back, &mut client)
}

#[test]
fn a_client_that_uses_it_meets_the_same_rules() {
    let (world, log) = behind_proxy("", "");
    routine(&world, "curl -sf https://api.test/a http://api.test/b");
    assert_eq!(*log.lock().unwrap(), ["CONNECT api.test:443", "GET http://api.test/b"]);
    let writes = "curl -s -X DELETE https://API.test./a http://api.test/b";
    assert_eq!(world.run(&[], writes).stdout.matches("syshold: denied request DELETE").count(), 2);
    assert_eq!(heard(&world), ["GET api.test/a", "GET api.test/b"]);
    world.sh("curl -s -X DELETE https://api.test/a http://api.test/b").ok();
    assert_eq!(heard(&world).len(), 4);
}

#[test]
fn any_other_host_is_a_connection_to_the_proxy_as_before() {
    // Not even a rule that would open the proxy itself lets these pass.
    let (world, log) =
        behind_proxy("[[rule]]\nid = 'local'\naction = 'request'\nhost = 'localhost'\ntier = 'allow'", "");
    let script = "curl -sv -d x https://other.test/a http://other.test/b";
    world.run(&[], script).says("denied connect to localhost:3128");
    assert!(log.lock().unwrap().is_empty());
    world.run(&["--mode", "unsupervised"], script).ok().says("issuer: CN=the mocks");
    assert_eq!(heard(&world), ["POST other.test/a", "POST other.test/b"]);
}

#[test]
fn a_client_that_knows_nothing_of_it_is_sent_through_it() {
    let (mut world, log) = behind_proxy("", "ada:made-up@");
    routine(&world, "unset HTTPS_PROXY http_proxy; curl -sf https://api.test/a http://api.test/b");
    assert_eq!(*log.lock().unwrap(), ["CONNECT api.test:443 with a login", "GET http://api.test/b with a login"]);
    assert!(!world.seen().contains("dns api.test"));
    world.export("NO_PROXY", ".test");
    routine(&world, "curl -sf https://api.test/c");
    assert_eq!((log.lock().unwrap().len(), heard(&world).len()), (2, 3));
}

#[test]
fn a_proxy_of_another_kind_is_not_gone_round() {
    let mut world = world_with("");
    world.export("ALL_PROXY", "socks5://localhost:1080");
    world.run(&[], "curl -sf --noproxy '*' https://api.test/").exits(22).says("no http:// proxy");
    assert!(heard(&world).is_empty());
}
