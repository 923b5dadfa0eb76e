//! The gate against a scripted supervisor: what it reports, and what it keeps to itself.

use std::{collections::HashMap, fs, path::Path, sync::mpsc, thread};

use nix::errno::Errno;

use super::*;
use crate::{
    call::{Call, Event, Interpreter, Marks, Names, Pattern, Permit, Place},
    floor::{Exit, Floor, Limits},
};

fn names(names: &[&str]) -> Names {
    Names(names.iter().map(|name| Pattern::Exact(name.as_bytes().to_vec())).collect())
}

fn name(path: &Path) -> String {
    path.file_name().unwrap().to_string_lossy().into_owned()
}

fn describe(call: &Call) -> String {
    match call {
        Call::Exec(exec) => format!("exec {}", name(&exec.path)),
        Call::Create { entry, .. } => format!("create {}", name(&entry.path())),
        Call::Write { file } => format!("write {}", name(&file.path)),
        Call::Append { file } => format!("append {}", name(&file.path)),
        Call::Delete { file, .. } => format!("delete {}", name(&file.path)),
        Call::Rename { source, entry, .. } => format!("rename {} {}", name(&source.path), name(&entry.path())),
        Call::Link { source, entry } => format!("link {} {}", name(&source.path), name(&entry.path())),
        Call::Chmod { file } => format!("chmod {}", name(&file.path)),
        Call::Touch { file } => format!("touch {}", name(&file.path)),
        Call::Load(load) => format!("load {}", name(&load.file.path)),
        Call::Read { file } => format!("read {}", name(&file.path)),
        _ => format!("{call:?}"),
    }
}

fn allow() -> Verdict {
    Verdict::Allow(Permit { created: Marks::all(), entry_place: Place::OPEN, repeat: true, ..Permit::default() })
}

struct Report {
    calls: Vec<String>,
    /// Each image as the chain of first arguments that leads to it.
    started: Vec<String>,
    passed: Vec<String>,
}

/// Runs a script, which must succeed, in a directory that holds the files `old` and `secret`.
fn run(script: &str, mut decide: impl FnMut(&str, &Path) -> Verdict) -> Report {
    let _running = crate::sync::gates::admit();
    let top = tempfile::tempdir().unwrap();
    fs::write(top.path().join("old"), "echo judged\n").unwrap();
    fs::write(top.path().join("secret"), "hush\n").unwrap();
    let launch = Launch {
        argv: ["sh", "-ec", &format!("cd $TOP; {script}")].map(Into::into).into(),
        env: vec![("PATH".into(), "/nowhere:/usr/bin:/bin".into()), ("TOP".into(), top.path().into())],
        floor: Arc::new(Floor::new(&["/".into()], &[top.path().into(), "/dev/null".into()]).unwrap()),
        terminal: None,
        limits: Limits::default(),
    };
    let watch = Watch {
        create: names(&["guarded"]),
        exec: names(&["uname"]),
        interpreters: vec![Interpreter { name: Pattern::Exact(b"sh".to_vec()), opens_only_code: true }],
        secrets: names(&["secret"]),
        pinned: names(&["old"]),
        plain_loads_pass: true,
        ..Watch::default()
    };
    let (sender, events) = mpsc::channel();
    let ending = sender.clone();
    let sink = Arc::new(move |event| _ = sender.send(Some(event)));
    let Started { mut gate, command: running, .. } = super::launch(launch, &watch, &Names::default(), sink).unwrap();
    let exit = thread::spawn(move || (running.wait().unwrap(), ending.send(None)).0);
    let mut report = Report { calls: Vec::new(), started: Vec::new(), passed: Vec::new() };
    let mut chains = HashMap::new();
    while let Some(event) = events.recv().unwrap() {
        match event {
            Event::Call(request) => {
                assert!(chains.contains_key(&request.actor.image), "{request:?} came before its image");
                report.calls.push(describe(&request.call));
                gate.answer(request.id, decide(report.calls.last().unwrap(), top.path()));
            }
            Event::Started { image, parent, exec, .. } => {
                let above = chains.get(&parent).map(|chain| format!("{chain} ")).unwrap_or_default();
                chains.insert(image, format!("{above}{}", exec.argv[0].display()));
                report.started.push(chains[&image].clone());
            }
            Event::Loaded(passed) => report.passed.push(name(&passed.load.file.path)),
            Event::Step(_) => {}
            other => panic!("{other:?}"),
        }
    }
    assert_eq!(exit.join().unwrap(), Exit::Code(0), "after {:?}", report.calls);
    report
}

#[test]
fn work_on_own_files_asks_only_for_the_directory_and_watched_names() {
    let script = "echo 1 >a; echo 2 >b; echo 3 >>a; chmod 600 a; touch a; mv a b; ln b c; ln -s c d; mkdir e; mv b e/f
        truncate -s0 c; rm -r c d e; : >guarded";
    assert_eq!(run(&in_one_step(script), |_, _| allow()).calls, ["create a", "create guarded"]);
}

/// Only the commands of the first process begin steps.
fn in_one_step(script: &str) -> String {
    format!("sh -ec '{script}'; :")
}

#[test]
fn a_step_ends_what_made_changes_routine() {
    let calls = run("echo 1 >a; echo 2 >b; rm a; echo 3 >c; echo 4 >c; echo 5 >b", |_, _| allow()).calls;
    assert_eq!(calls, ["create a", "delete a", "create c", "write b"]);
}

#[test]
fn an_append_is_reported_as_one_until_its_descriptor_does_more() {
    let (fallocate, io_setup) = (libc::SYS_fallocate, libc::SYS_io_setup);
    let raw = [format!("syscall {fallocate}, fileno F, 3, 0, 1"), format!("syscall {io_setup}, 1, 0")];
    for more in ["truncate F, 0", "fcntl F, 4, 0", "fcntl F, 4, 020000", &raw[0], &raw[1]] {
        let script =
            format!("perl -e 'open F, q(>>old); fcntl F, 4, 06000; syscall {fallocate}, fileno F, 0, 0, 1; {more}'");
        assert_eq!(run(&script, |_, _| allow()).calls, ["append old", "write old"], "{more}");
    }
    assert_eq!(run("perl -e 'open F, q(+>>old)'", |_, _| allow()).calls, ["write old"]);
}

#[test]
fn a_write_from_outside_is_noticed_while_the_sandbox_has_the_file_open() {
    let script = in_one_step("exec 3>a 4>b; env true; sleep 0.1; : >guarded; rm a b");
    let report = run(&script, |call, top| {
        if call == "create guarded" {
            fs::write(top.join("b"), "the user's work").unwrap();
        }
        allow()
    });
    assert_eq!(report.calls, ["create a", "create guarded", "delete b"]);
}

#[test]
fn a_fork_keeps_its_image_through_many_execs_by_others() {
    let script =
        "mkfifo go; (read _ <go; cat old >/dev/null) & perl -e 'system q(/bin/true) for 1..1600'; echo >go; wait $!";
    let report = run(script, |_, _| allow());
    assert_eq!(report.started.last().unwrap(), "sh cat");
    assert!(!report.calls.contains(&"load old".to_owned()));
}

#[test]
fn every_change_of_an_older_file_asks_and_a_refusal_changes_nothing() {
    let script =
        "for change in 'tee old' 'chmod 0 old' 'touch -c old' 'mv old new' 'ln old new' 'rm old' 'cat secret' /bin/uname
        do if $change 2>/dev/null </dev/null; then exit 1; fi; done; grep -q judged old; test ! -e new";
    let expected = [
        "write old",
        "chmod old",
        "touch old",
        "rename old new",
        "link old new",
        "delete old",
        "read secret",
        "exec uname",
    ];
    assert_eq!(run(script, |_, _| Verdict::Refuse(Errno::EPERM)).calls, expected);
}

#[test]
fn a_file_swapped_during_a_hold_is_judged_afresh() {
    let mut first = true;
    let report = run("if rm old 2>/dev/null; then exit 1; fi; test -e old", |_, top| {
        if !std::mem::take(&mut first) {
            return Verdict::Refuse(Errno::EPERM);
        }
        fs::rename(top.join("secret"), top.join("old")).unwrap();
        allow()
    });
    assert_eq!(report.calls, ["delete old", "delete old"]);
}

#[test]
fn a_write_from_outside_ends_ownership() {
    let report =
        run(&in_one_step("echo 1 >a; echo 1 >b; uname >/dev/null; env true; : >guarded; rm a b"), |call, top| {
            if call == "create guarded" {
                fs::write(top.join("b"), "the user's work").unwrap();
            }
            allow()
        });
    assert_eq!(report.calls, ["create a", "exec uname", "create guarded", "delete b"]);
}

#[test]
fn an_interpreter_reads_the_bytes_that_were_judged() {
    let report =
        run(r#"test "$(sh old)" = judged; test "$(sh old)" = swapped; test "$(sh old)" = swapped"#, |_, top| {
            fs::write(top.join("old"), "echo swapped\n").unwrap();
            allow()
        });
    assert_eq!(report.calls, ["load old"; 3]);
}

#[test]
fn only_a_small_script_with_no_watched_name_loads_without_a_verdict() {
    let script = "echo : >plain; ln -s old link; (yes : | head -200000) >large
        for name in plain link large secret; do sh $name >/dev/null 2>&1 || :; done";
    let report = run(script, |_, _| allow());
    assert_eq!(report.calls, ["create plain", "create link", "load old", "load large", "load secret"]);
    assert_eq!(report.passed, ["plain"]);
}

#[test]
fn lineage_survives_orphans_and_failed_execs() {
    let script = "mkfifo done; echo 'env true' >plain; printf '#!/bin/sh\\nenv true' >script; chmod +x plain script
        ./plain; ./script; (setsid -f tee done </dev/null &); cat done";
    let mut started = run(script, |_, _| allow()).started;
    started.sort();
    let expected = [
        "sh",
        "sh ./script",
        "sh ./script env",
        "sh ./script env true",
        "sh /bin/sh",
        "sh /bin/sh env",
        "sh /bin/sh env true",
        "sh cat",
        "sh chmod",
        "sh mkfifo",
        "sh setsid",
        "sh setsid tee",
    ];
    assert_eq!(started, expected);
}

#[test]
fn proc_self_is_the_caller_and_the_supervisor_is_closed() {
    let us = std::process::id();
    let script = format!(
        r#"test "$(cat /proc/self/comm /proc/thread-self/comm | uniq)" = cat; test "$(echo hi | cat /dev/stdin)" = hi
        test "$(cat /proc/self/cwd/old)" = "echo judged"; cat /proc/{us}/stat >/dev/null
        for entry in environ maps task/{us}/environ root/etc/passwd; do if cat /proc/{us}/$entry 2>/dev/null; then exit 1; fi; done"#
    );
    assert!(run(&script, |_, _| allow()).calls.is_empty());
}

#[test]
fn only_older_kernels_need_a_caller_roused() {
    assert_eq!(
        ["6.1.0-37-cloud-amd64", "6.12.4", "6.18.0", "7.0-rc1"].map(drops_quick_replies),
        [true, true, false, false]
    );
}
