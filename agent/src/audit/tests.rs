use std::{fs, os::unix::ffi::OsStringExt, os::unix::fs::PermissionsExt, sync::Arc};

use super::*;
use crate::action::{Action, Decider, Digest, Facts, Kind, Lineage, Outcome, Program, Ruling, Script, Target, Tier};

struct Run {
    _home: tempfile::TempDir,
    dirs: Dirs,
    id: SandboxId,
}

impl Run {
    fn start() -> (Self, Log) {
        let home = tempfile::tempdir().unwrap();
        let dirs = Dirs::under(home.path());
        let id = dirs.create_sandbox().unwrap();
        let log = Log::create(&dirs, &id).unwrap();
        (Self { _home: home, dirs, id }, log)
    }

    fn of(records: &[Record]) -> Self {
        let (run, mut log) = Self::start();
        records.iter().for_each(|record| log.append(record.clone()).unwrap());
        run
    }

    fn path(&self) -> PathBuf {
        path(&self.dirs, &self.id)
    }

    fn records(&self) -> Vec<Record> {
        read(&self.path()).unwrap().map(|entry| entry.unwrap().record).collect()
    }

    fn edit(&self, edit: impl FnOnce(String) -> String) {
        fs::write(self.path(), edit(fs::read_to_string(self.path()).unwrap())).unwrap();
    }

    fn complaint(&self) -> String {
        verify(&self.dirs, &self.id).unwrap_err().to_string()
    }
}

fn program(pid: u32, scripts: usize) -> Arc<Program> {
    let script = |n: usize| Script { path: format!("/work/{n}.js").into(), sha256: Digest::of(&n.to_le_bytes()) };
    let scripts = (0..scripts).map(script).collect();
    Arc::new(Program { pid, exe: "/bin/node".into(), argv: vec!["node".into()], scripts, ..Program::default() })
}

fn decision(programs: Vec<Arc<Program>>) -> Record {
    let target = Target::Path(std::ffi::OsString::from_vec(b"/work/a\n\x1b\xff".to_vec()).into());
    let action = Action { kind: Kind::Delete, target, facts: Facts::WORKSPACE | Facts::IGNORED };
    let ruling = Ruling { tier: Tier::Judge, rule: "only-copy".into(), reason: "no other copy".into() };
    Record::Decision(Decision::new(&action, &ruling, Outcome::Denied, Decider::Person, 1, Lineage(programs)))
}

fn sample() -> Vec<Record> {
    vec![
        Record::Start(Start { argv: vec!["make".into()], workspace: "/work".into(), ..Start::default() }),
        Record::Exec(Exec { image: 1, pid: 7, exe: "/bin/node".into(), ..Exec::default() }),
        Record::Script(Loaded { image: 1, path: "/work/0.js".into(), sha256: Digest::of(b"") }),
        decision(vec![program(7, 1)]),
        decision(vec![program(7, 2), program(8, 0)]),
        Record::Gap { lost: 3 },
        Record::Note { message: "a note".into() },
        Record::End(End { status: 2 }),
    ]
}

#[test]
fn records_read_back_from_a_private_file_whose_chain_holds() {
    let run = Run::of(&sample());
    assert_eq!(run.records(), sample());
    assert_eq!(fs::metadata(run.path()).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(verify(&run.dirs, &run.id).unwrap().records, 8);
}

#[test]
fn the_committed_version_1_log_opens_and_verifies() {
    let run = Run::of(&[]);
    let id: SandboxId = serde_json::from_str(r#""20260101-000000-000000""#).unwrap();
    fs::create_dir(run.dirs.sandbox(&id)).unwrap();
    fs::write(path(&run.dirs, &id), include_bytes!("fixtures/v1.jsonl")).unwrap();
    let run = Run { id, ..run };
    assert_eq!(run.records(), sample());
    verify(&run.dirs, &run.id).unwrap();
}

#[test]
fn any_changed_byte_is_noticed() {
    let run = Run::of(&sample()[5..]);
    let sound = fs::read(run.path()).unwrap();
    for at in 0..sound.len() {
        let mut changed = sound.clone();
        changed[at] ^= 1;
        fs::write(run.path(), changed).unwrap();
        assert!(verify(&run.dirs, &run.id).is_err(), "byte {at}");
    }
}

#[test]
fn a_missing_line_a_missing_end_and_another_runs_log_are_noticed() {
    for (missing, complaint) in [(0, "breaks at line 1"), (5, "breaks at line 6"), (7, "has no end")] {
        let run = Run::of(&sample());
        run.edit(|text| text.replace(text.split_inclusive('\n').nth(missing).unwrap(), ""));
        assert!(run.complaint().contains(complaint), "{}", run.complaint());
    }
    let (run, other) = (Run::of(&sample()), Run::of(&sample()));
    fs::copy(other.path(), run.path()).unwrap();
    assert!(run.complaint().contains("breaks at line 1"));
}

#[test]
fn damaged_lines_are_reported_and_the_rest_is_read() {
    let run = Run::of(&sample());
    run.edit(|text| text[..text.len() - 20].replace("\"gap\"", "\"gap").replacen("\"v\":1", "\"v\":2", 1));
    let (sound, damaged): (Vec<_>, Vec<_>) = read(&run.path()).unwrap().partition(Result::is_ok);
    let damaged: Vec<String> = damaged.into_iter().map(|entry| entry.unwrap_err().to_string()).collect();
    assert_eq!(sound.len(), 5);
    assert!(damaged[0].starts_with("line 1 of the log has format version 2"));
    assert!(damaged[1].starts_with("line 6 of the log is damaged"));
    assert!(damaged[2].starts_with("line 8 of the log is torn"));
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let run = Run::of(&sample());
    run.edit(|text| format!("\u{feff}{}", text.replace('\n', "\r\n")));
    assert_eq!(run.records(), sample());
    verify(&run.dirs, &run.id).unwrap();
}

#[test]
fn a_running_log_is_read_up_to_its_last_whole_line() {
    let (run, mut log) = Run::start();
    log.append(Record::Gap { lost: 1 }).unwrap();
    log.flush().unwrap();
    run.edit(|text| text + "{\"v\":1,");
    assert_eq!(run.records(), [Record::Gap { lost: 1 }]);
    assert!(verify(&run.dirs, &run.id).unwrap().is_running);
}

#[test]
fn scripts_are_not_repeated_on_disk() {
    let records: Vec<Record> = (0..100).map(|n| decision(vec![program(7, 500 + n)])).collect();
    let run = Run::of(&records);
    assert!(fs::metadata(run.path()).unwrap().len() < 120_000);
    assert_eq!(run.records(), records);
}

#[test]
fn lineages_read_back_whatever_shares_a_slot() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut lineage = || (0..random.usize(..4)).map(|_| program(random.u32(..4) * 512, random.usize(..4))).collect();
    let records: Vec<Record> = (0..300).map(|_| decision(lineage())).collect();
    assert_eq!(Run::of(&records).records(), records);
}

#[test]
fn printed_entries_can_be_read_as_a_log() {
    let run = Run::of(&sample());
    let printed = read(&run.path()).unwrap().map(|entry| serde_json::to_string(&entry.unwrap()).unwrap() + "\n");
    fs::write(run.path(), printed.collect::<String>()).unwrap();
    assert_eq!(run.records(), sample());
}

#[test]
fn a_full_log_refuses_records_but_can_end() {
    let (run, mut log) = Run::start();
    log.size_limit = 1;
    log.append(Record::Gap { lost: 1 }).unwrap();
    assert!(log.append(Record::Gap { lost: 2 }).unwrap_err().to_string().contains("limit"));
    log.append(Record::End(End::default())).unwrap();
    drop(log);
    assert_eq!(verify(&run.dirs, &run.id).unwrap().records, 2);
}
