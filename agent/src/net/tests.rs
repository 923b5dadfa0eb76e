//! Calls in, routes out, against real sockets on loopback.

use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    os::{
        fd::AsFd,
        linux::net::SocketAddrExt,
        unix::net::{self, UnixListener},
    },
    time::Duration,
};

use hickory_proto::{
    op::{Message, Query, ResponseCode},
    rr::{Name, RecordType},
};

use super::{
    answers::{Answers, DnsResponse},
    names::Family,
    *,
};
use crate::{call::Object, state::Dirs};

static NOBODY: Lineage = Lineage(Vec::new());

/// Under the default policy and these rules on connections, each given as its matchers and tier.
fn network(rules: &[&str]) -> Network {
    let home = tempfile::tempdir().unwrap();
    let rules = rules.iter().enumerate().map(|(n, rule)| format!("[[rule]]\nid='r{n}'\naction='connect'\n{rule}\n"));
    let file = home.path().join("policy.toml");
    fs::write(&file, format!("version=1\nextends=['default']\n{}", rules.collect::<String>())).unwrap();
    Network::new(Arc::new(Policy::load_alone(&file, &Dirs::under(home.path()), home.path()).unwrap()))
}

fn origin(protocol: Protocol) -> Origin<'static> {
    Origin { socket: 0, protocol, lineage: &NOBODY, history: Facts::empty() }
}

fn of(socket: &impl AsFd, protocol: Protocol) -> Origin<'static> {
    Origin { socket: nix::sys::stat::fstat(socket).unwrap().st_ino, ..origin(protocol) }
}

fn connect(network: &mut Network, protocol: Protocol, address: impl Into<SocketAddr>) -> Route {
    network.connect(&Peer::Address(address.into()), origin(protocol))
}

#[track_caller]
fn target(route: Route) -> String {
    let Route::Gated(action, _) = route else { panic!("{route:?}") };
    action.target.to_string()
}

#[track_caller]
fn redirect(route: Route) -> SocketAddr {
    let Route::Free(Permit { redirect: Some(redirect), .. }) = route else { panic!("{route:?}") };
    redirect
}

fn query(name: &[u8], kind: RecordType) -> Vec<u8> {
    let name = Name::from_labels(name.split(|&byte| byte == b'.')).unwrap();
    Message::query().add_query(Query::query(name, kind)).to_vec().unwrap()
}

fn reply(network: &Network, packet: &[u8]) -> DnsResponse {
    Answers::new(network.policy.clone(), network.names.clone()).reply(packet)
}

fn resolve(network: &Network, name: &str, port: u16, addresses: &[SocketAddr]) -> Resolution {
    let placeholder = network.names.placeholder(name, Family::V4).unwrap();
    network.lookup(&Peer::Address((placeholder, port).into()), origin(Protocol::Tcp)).unwrap().choose(addresses.into())
}

#[test]
fn a_listener_is_free_only_while_it_is_the_sandboxs() {
    let network = &mut network(&[]);
    let own = TcpListener::bind("127.0.6.1:0").unwrap();
    let address = own.local_addr().unwrap();
    assert_eq!(network.listen(&Peer::Address(address), of(&own, Protocol::Tcp)), Route::Free(Permit::default()));
    assert_eq!(connect(network, Protocol::Tcp, address), Route::Free(Permit::default()));

    let neighbour = TcpListener::bind(("127.0.6.2", address.port())).unwrap();
    let mapped = address::in_family_of("[::]:0".parse().unwrap(), neighbour.local_addr().unwrap());
    assert_eq!(target(connect(network, Protocol::Tcp, mapped)), format!("127.0.6.2:{}", address.port()));
    assert_eq!(connect(network, Protocol::Tcp, ([127, 0, 6, 3], address.port())), Route::Refuse(Errno::ECONNREFUSED));
}

#[test]
fn a_datagram_to_nobody_meets_a_closed_port() {
    let network = &mut network(&[]);
    let outside = UdpSocket::bind("127.0.6.4:0").unwrap();
    let port = outside.local_addr().unwrap().port();
    assert_eq!(target(connect(network, Protocol::Udp, ([127, 0, 6, 4], port))), format!("127.0.6.4:{port}"));

    let client = UdpSocket::bind("127.0.0.1:0").unwrap();
    client.connect(redirect(connect(network, Protocol::Udp, ([127, 0, 6, 5], port)))).unwrap();
    client.send(b"x").unwrap();
    assert_eq!(client.recv(&mut [0]).unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
}

#[test]
fn listening_beyond_loopback_is_an_action() {
    let network = &mut network(&[]);
    let mut listen =
        |address: &str, protocol| network.listen(&Peer::Address(address.parse().unwrap()), origin(protocol));
    assert_eq!(target(listen("0.0.0.0:8000", Protocol::Tcp)), "0.0.0.0:8000");
    assert_eq!(target(listen("[::]:8000", Protocol::Udp)), "[::]:8000");
    assert_eq!(listen("0.0.0.0:0", Protocol::Udp), Route::Free(Permit::default()));
}

#[test]
fn an_abstract_name_cannot_be_claimed_by_a_look_alike() {
    let network = &mut network(&[]);
    let name = format!("syshold test {}", std::process::id());
    let bind = |name: &str| UnixListener::bind_addr(&net::SocketAddr::from_abstract_name(name).unwrap()).unwrap();
    let reach =
        |network: &mut Network, name: &str| network.connect(&Peer::Abstract(name.into()), origin(Protocol::Unix));
    assert_eq!(reach(network, &name), Route::Refuse(Errno::ECONNREFUSED));

    let (longer, forged) = (format!("x @{name}"), format!("{name}\n"));
    let sockets = [bind(&name), bind(&longer), bind(&forged)];
    for (socket, name) in sockets[1..].iter().zip([&longer, &forged]) {
        let _ = network.listen(&Peer::Abstract(name.into()), of(socket, Protocol::Unix));
    }
    assert_eq!(reach(network, &longer), Route::Free(Permit::default()));
    assert_eq!(target(reach(network, &name)), format!("@{name}"));
}

#[test]
fn a_socket_file_is_an_action_only_if_somebody_outside_listens() {
    let (network, directory) = (&mut network(&[]), tempfile::tempdir().unwrap());
    let (live, stale) = (directory.path().join("live"), directory.path().join("stale"));
    let listener = UnixListener::bind(&live).unwrap();
    nix::sys::stat::mknod(&stale, nix::sys::stat::SFlag::S_IFSOCK, nix::sys::stat::Mode::S_IRWXU, 0).unwrap();
    let mut reach = |path, own| network.connect(&Peer::Socket(Object::at(path, own).unwrap()), origin(Protocol::Unix));
    assert_eq!(target(reach(&live, false)), live.to_str().unwrap());
    assert_eq!(reach(&live, true), Route::Free(Permit::default()));
    assert_eq!(reach(&stale, false), Route::Refuse(Errno::ECONNREFUSED));
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err(), "the service noticed the probe");
}

#[test]
fn port_53_leads_to_placeholders_over_udp_and_tcp() {
    let network = &mut network(&[]);
    let placeholder = |packet: &[u8]| Message::from_vec(packet).unwrap().answers[0].data.ip_addr().unwrap();
    let (client, mut packet) = (UdpSocket::bind("127.0.0.1:0").unwrap(), [0; 512]);
    client.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    client.connect(redirect(connect(network, Protocol::Udp, ([127, 0, 6, 53], 53)))).unwrap();
    client.send(&query(b"Docs.TEST", RecordType::A)).unwrap();
    let size = client.recv(&mut packet).unwrap();
    assert_eq!(target(connect(network, Protocol::Tcp, (placeholder(&packet[..size]), 443))), "docs.test:443");

    let mut stream = TcpStream::connect(redirect(connect(network, Protocol::Tcp, ([127, 0, 6, 53], 53)))).unwrap();
    let (request, mut answer) = (query("bücher.test".as_bytes(), RecordType::AAAA), Vec::new());
    stream.write_all(&[&[0, request.len() as u8], &request[..]].concat()).unwrap();
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    stream.read_to_end(&mut answer).unwrap();
    assert_eq!(target(connect(network, Protocol::Tcp, (placeholder(&answer[2..]), 80))), "xn--bcher-kva.test:80");
    assert_eq!(connect(network, Protocol::Tcp, ([198, 18, 9, 9], 80)), Route::Refuse(Errno::ENETUNREACH));
}

#[test]
fn a_bad_packet_gets_an_error_or_nothing() {
    let network = &network(&[]);
    let code = |packet: &[u8]| match reply(network, packet) {
        DnsResponse::Drop => None,
        DnsResponse::Ready(reply) => reply.to_vec().map(|_| Some(reply.metadata.response_code)).unwrap(),
        DnsResponse::Upstream(_) => panic!("{packet:?} went upstream"),
    };
    let sound = query(b"docs.test", RecordType::A);
    assert_eq!(code(&sound[..5]), None);
    assert_eq!(code(&sound[..sound.len() - 1]), Some(ResponseCode::FormErr));
    assert_eq!(code(&[&sound[..], &[0; 2000]].concat()), Some(ResponseCode::FormErr));
    assert_eq!(code(&[&sound[..12], b"\xc0\x0c\0\x01\0\x01"].concat()), Some(ResponseCode::FormErr));
    for name in [&b"a\x1b[2J.test"[..], b"\xff.test", b"a b.test", b"127.1", b"0x7f000001", b"x.invalid"] {
        assert_eq!(code(&query(name, RecordType::A)), Some(ResponseCode::NXDomain), "{name:?}");
    }
    let mut random = fastrand::Rng::with_seed(6);
    let answered = (0..2000).filter(|_| {
        let mut packet = sound.clone();
        packet[random.usize(..sound.len())] = random.u8(..);
        code(&packet) == Some(ResponseCode::NoError)
    });
    assert!((1..2000).contains(&answered.count()));
}

#[test]
fn other_records_go_upstream_only_for_allowed_names() {
    let network = &network(&["host='open.test'\ntier='allow'", "host='npm.test'\nprogram='npm'\ntier='allow'"]);
    let leaves = |name: &str, kind| matches!(reply(network, &query(name.as_bytes(), kind)), DnsResponse::Upstream(_));
    assert!(leaves("OPEN.test", RecordType::TXT) && !leaves("open.test", RecordType::A));
    assert!(!leaves("data.open.test", RecordType::TXT) && !leaves("npm.test", RecordType::MX));
    assert!(matches!(resolve(network, "npm.test", 80, &[([127, 0, 6, 1], 80).into()]), Resolution::Reached(_)));
    assert!(leaves("npm.test", RecordType::MX));
}

#[test]
fn a_wildcard_does_not_follow_a_name_to_loopback() {
    let network = &network(&["host=['*.wild.test', 'exact.test']\ntier='allow'", "host='127.0.6.9'\ntier='deny'"]);
    let (near, banned): (SocketAddr, SocketAddr) = (([127, 0, 6, 1], 80).into(), ([127, 0, 6, 9], 80).into());
    let rule = |resolved| match resolved {
        Resolution::Held { ruling, .. } => ruling.rule,
        other => panic!("{other:?}"),
    };
    assert_eq!(rule(resolve(network, "a.wild.test", 80, &[near])), "local-service");
    assert_eq!(rule(resolve(network, "a.wild.test", 80, &[([0, 0, 0, 0], 80).into()])), "local-service");
    assert_eq!(rule(resolve(network, "exact.test", 80, &[banned])), "r1");
    let permit = Permit { repeat: true, redirect: Some(near), ..Permit::default() };
    assert_eq!(resolve(network, "exact.test", 80, &[banned, near]), Resolution::Reached(permit));
}

#[test]
fn a_dead_address_is_passed_over() {
    let server = TcpListener::bind("127.0.6.7:0").unwrap();
    let alive = server.local_addr().unwrap();
    let addresses = [([127, 0, 6, 6], alive.port()).into(), alive];
    let resolved = resolve(&network(&[]), "two.test", alive.port(), &addresses);
    assert_eq!(resolved, Resolution::Reached(Permit { redirect: Some(alive), ..Permit::default() }));
}

#[test]
fn what_a_secret_would_close_is_never_left_to_the_gate() {
    let network = &network(&["host='docs.test'\ntier='allow'", "after_secret=true\ntier='ask'"]);
    let Resolution::Reached(permit) = resolve(network, "docs.test", 80, &[([127, 0, 6, 1], 80).into()]) else {
        panic!()
    };
    assert!(!permit.repeat);
}
