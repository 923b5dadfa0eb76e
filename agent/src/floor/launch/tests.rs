use std::{fs, path::Path, thread, time::Duration};

use super::*;
use crate::floor::is_sandboxed;

fn launch(argv: &[&str], writable: &Path) -> Launch {
    Launch {
        argv: argv.iter().map(OsString::from).collect(),
        env: vec![("PATH".into(), "/nowhere:/usr/bin:/bin".into()), ("OUT".into(), writable.into())],
        floor: Arc::new(Floor::new(&["/".into()], &[writable.into(), "/dev/null".into()]).unwrap()),
        terminal: None,
        limits: Limits::default(),
    }
}

fn run(argv: &[&str], writable: &Path) -> Exit {
    launch(argv, writable).spawn(None).unwrap().release().unwrap().wait().unwrap()
}

/// The pid that a script has written to `file`.
fn written_pid(file: &Path) -> String {
    loop {
        match fs::read_to_string(file) {
            Ok(text) if text.ends_with('\n') => return text.trim().to_owned(),
            _ => thread::sleep(Duration::from_millis(5)),
        }
    }
}

#[test]
fn every_kind_of_exit_is_told_apart() {
    let out = tempfile::tempdir().unwrap();
    assert_eq!(run(&["sh", "-c", "exit 127"], out.path()), Exit::Code(127));
    assert_eq!(run(&["sh", "-c", "kill -40 $$"], out.path()), Exit::Signal(40));
    assert_eq!(run(&["no-such-program"], out.path()), Exit::NotStarted(Errno::ENOENT));
    assert_eq!(run(&[""], out.path()), Exit::NotStarted(Errno::ENOENT));
    assert_eq!(run(&["/etc/passwd"], out.path()), Exit::NotStarted(Errno::EACCES));
}

#[test]
fn a_paused_command_is_marked_and_never_runs_unless_released() {
    let out = tempfile::tempdir().unwrap();
    let paused = launch(&["sh", "-c", ": > $OUT/ran"], out.path()).spawn(None).unwrap();
    let pid = paused.pid();
    assert!(is_sandboxed(pid) && !is_sandboxed(paused.keeper_pid()));
    drop(paused);
    assert!(!Path::new(&format!("/proc/{pid}")).exists());
    assert!(!out.path().join("ran").exists());
}

#[test]
fn orphans_in_other_sessions_die_with_the_command_or_on_request() {
    for ending in ["exit 0", "sleep 600"] {
        let out = tempfile::tempdir().unwrap();
        let script = format!(
            "(setsid sh -c 'sleep 600 & echo $! > $OUT/pid; wait' &); until [ -s $OUT/pid ]; do sleep 0.01; done; {ending}"
        );
        let paused = launch(&["sh", "-c", &script], out.path()).spawn(None).unwrap();
        let killer = paused.killer();
        let running = paused.release().unwrap();
        let orphan = written_pid(&out.path().join("pid"));
        if ending != "exit 0" {
            killer.kill_all();
            assert_eq!(running.wait().unwrap(), Exit::Signal(libc::SIGKILL));
        }
        running.wait().unwrap();
        assert!(!Path::new("/proc").join(orphan).exists());
    }
}

#[test]
fn a_signal_reaches_the_command() {
    let out = tempfile::tempdir().unwrap();
    let running = launch(&["sleep", "600"], out.path()).spawn(None).unwrap().release().unwrap();
    running.signal(Signal::SIGTERM);
    assert_eq!(running.wait().unwrap(), Exit::Signal(libc::SIGTERM));
}

#[test]
fn a_confined_thread_can_launch_and_gets_the_listener() {
    let out = tempfile::tempdir().unwrap();
    let launch = launch(&["true"], out.path());
    let allow = [libc::sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW }];
    let confined = thread::spawn(move || {
        launch.floor.confine_thread().unwrap();
        launch.spawn(Some(&allow)).unwrap()
    });
    let mut paused = confined.join().unwrap();
    assert!(paused.take_listener().is_some());
    assert_eq!(paused.release().unwrap().wait().unwrap(), Exit::Code(0));
}
