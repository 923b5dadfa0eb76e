//! A program written against the library of release `431c11a`. It must build and pass unchanged.
#![allow(deprecated)]

mod members;
mod paths;

use std::{fs, path::Path, sync::Arc};

use syshold::{
    action::{Action, Facts, Kind, Lineage, Target, Tier},
    assess::{Assessment, Assessor},
    audit::{self, End, Log, Record},
    daemon::wire::{self, Reply},
    gate::{Actor, Call, CallId, ImageId, Leave, Marks, Object, Request},
    policy::Policy,
    state::Dirs,
    supervisor::lay_floor,
    undo::{Change, Limits, Recorder, Witness},
    workspace::Workspace,
};

fn with_home(test: impl FnOnce(&Dirs, &Path)) {
    let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let workspace = home.path().canonicalize().unwrap().join("project");
    fs::create_dir(&workspace).unwrap();
    fs::write(workspace.join("notes.md"), "the only copy").unwrap();
    test(&Dirs::under(workspace.parent().unwrap()), &workspace);
}

#[test]
fn a_policy_decides() {
    with_home(|dirs, workspace| {
        let policy = Policy::load_alone("default".as_ref(), dirs, workspace).unwrap();
        let tier = |facts| {
            let action = Action { kind: Kind::Delete, target: Target::Path(workspace.join("notes.md")), facts };
            policy.decide(&action, &Lineage::default()).tier
        };
        assert_eq!([tier(Facts::WORKSPACE), tier(Facts::WORKSPACE | Facts::IN_GIT)], [Tier::Judge, Tier::Keep]);
    });
}

#[test]
fn a_write_is_assessed_and_recorded() {
    with_home(|dirs, root| {
        let policy = Arc::new(Policy::load_alone("default".as_ref(), dirs, root).unwrap());
        let workspace = Workspace::discover(root).unwrap();
        let floor = Arc::new(lay_floor(&policy, &workspace).unwrap());
        let call = Call::Write { file: Object::at(&root.join("notes.md"), false).unwrap() };
        let request = Request { id: CallId(1), actor: Actor { pid: 0, tid: 0, image: ImageId::LAUNCHER }, call };
        let assessment =
            Assessor::new(policy, workspace, floor, dirs).assess(&request, &Lineage::default(), &|_| false);
        let Assessment::Actions { actions, changes, leave } = assessment else { panic!("{assessment:?}") };
        assert_eq!((actions[0].kind, leave), (Kind::Overwrite, Leave { marks: Marks::WRITE, ..Leave::default() }));
        assert!(matches!(changes[..], [Change::Write(_)]));

        let limits = Limits { size: 1 << 20, age: std::time::Duration::from_secs(60) };
        let mut recorder = Recorder::open(dirs, &dirs.create_sandbox().unwrap(), limits).unwrap();
        let mut witness = Witness { is_own: &|_| false, is_disposable: &mut |_| false };
        recorder.save(&changes, &mut witness).unwrap();
        fs::write(root.join("notes.md"), "spoilt").unwrap();
        assert!(!recorder.finish(&mut witness).unwrap().is_empty());
    });
}

#[test]
fn a_log_is_read_back() {
    with_home(|dirs, _| {
        let id = dirs.create_sandbox().unwrap();
        let mut log = Log::create(dirs, &id).unwrap();
        log.append(Record::Start(audit::Start { mode: "auto".into(), ..Default::default() })).unwrap();
        log.append(Record::End(End { status: 0 })).and_then(|()| log.flush()).unwrap();
        assert_eq!(audit::start(dirs, &id).unwrap().mode, "auto");
    });
}

#[test]
fn a_frame_of_the_daemons_is_read_back() {
    let mut frame = Vec::new();
    Reply::Unheard(3).write(&mut frame);
    let (header, body) = frame.split_at(wire::HEADER);
    let (tag, _) = wire::parse_header(header.try_into().unwrap()).unwrap();
    assert!(matches!(Reply::parse(tag, body), Ok(Reply::Unheard(3))));
}
