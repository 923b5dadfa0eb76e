use std::{
    os::unix::net::UnixListener,
    sync::{Arc, mpsc},
};

use super::*;
use crate::{
    person::{Scope, board::Board},
    state::Dirs,
};

struct Supervisor {
    hold: Hold,
    answers: mpsc::Receiver<(HoldId, Answer)>,
    socket_name: String,
    _server: Server,
}

fn supervisor(dirs: &Dirs) -> Supervisor {
    let (sender, answers) = mpsc::channel();
    let board = Arc::new(Board::new(move |id, answer| sender.send((id, answer)).unwrap()));
    let (hold, id) = (Hold::example(), dirs.create_sandbox().unwrap());
    board.holds().push(hold.clone());
    Supervisor {
        hold,
        answers,
        socket_name: format!("{id}{SUFFIX}"),
        _server: Server::start(dirs, &id, board).unwrap(),
    }
}

#[test]
fn an_answer_reaches_its_own_supervisor_once_under_a_long_home() {
    let _no_gates = crate::sync::gates::exclude();
    let top = tempfile::tempdir().unwrap();
    let dirs = Dirs::under(&top.path().join("long".repeat(50)));
    let (first, second) = (supervisor(&dirs), supervisor(&dirs));
    let listed = || survey(&dirs).unwrap().sandboxes.into_iter().flat_map(|sandbox| sandbox.holds).collect::<Vec<_>>();
    assert_eq!(listed(), [first.hold.clone(), second.hold.clone()]);

    answer(&dirs, first.hold.id, Answer::Approve(Scope::Sandbox)).unwrap();
    assert!(answer(&dirs, first.hold.id, Answer::NO).unwrap_err().to_string().contains("no hold"));
    assert_eq!(first.answers.recv().unwrap(), (first.hold.id, Answer::Approve(Scope::Sandbox)));
    assert!(first.answers.try_recv().is_err() && second.answers.try_recv().is_err());
    assert_eq!(listed(), [second.hold]);
}

#[test]
fn a_bad_or_silent_client_costs_only_its_own_connection() {
    let _no_gates = crate::sync::gates::exclude();
    let home = tempfile::tempdir().unwrap();
    let dirs = Dirs::under(home.path());
    let supervisor = supervisor(&dirs);
    let directory = File::open(&dirs.runtime).unwrap();
    let connect = || UnixStream::connect(short_path(&directory, &supervisor.socket_name)).unwrap();
    let _silent = connect();
    for (message, cause) in [
        (b"\xff\x00 not json\n".to_vec(), "expected value"),
        (b"{\"version\":2,\"body\":\"show\"}\n".to_vec(), "version 2"),
        (vec![b' '; LONGEST_REQUEST as usize], "longer than"),
    ] {
        let mut stream = connect();
        stream.write_all(&message).unwrap();
        assert!(matches!(receive(&stream, LONGEST_RESPONSE).unwrap(), Response::Refused(why) if why.contains(cause)));
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    }
    answer(&dirs, supervisor.hold.id, Answer::NO).unwrap();
}

#[test]
fn no_socket_outlives_its_supervisor() {
    let _no_gates = crate::sync::gates::exclude();
    let home = tempfile::tempdir().unwrap();
    let dirs = Dirs::under(home.path());
    drop(supervisor(&dirs));
    let killed = UnixListener::bind(dirs.runtime.join("killed.sock")).unwrap();
    // Closing is not enough while another test's fork holds a copy.
    nix::sys::socket::shutdown(killed.as_raw_fd(), nix::sys::socket::Shutdown::Both).unwrap();
    let survey = survey(&dirs).unwrap();
    assert!(survey.sandboxes.is_empty() && survey.failures.is_empty());
    assert_eq!(std::fs::read_dir(&dirs.runtime).unwrap().count(), 0);
}
