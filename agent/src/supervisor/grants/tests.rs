use std::{fs, sync::Arc};

use super::{
    store::{MOST_GRANTS, parse},
    *,
};
use crate::action::{Program, Script};

fn lineage(scripts: &[&str], argv: &[&str]) -> Lineage {
    let script = |text: &&str| Script { path: "/w/run.sh".into(), sha256: Digest::of(text.as_bytes()) };
    let shell = Program { scripts: scripts.iter().map(script).collect(), ..Program::default() };
    let actor = Program { argv: argv.iter().map(Into::into).collect(), ..Program::default() };
    Lineage(vec![Arc::new(shell), Arc::new(actor)])
}

fn action(kind: Kind, path: &str) -> Action {
    Action { kind, target: Target::Path(path.into()), facts: Facts::empty() }
}

fn deletion(path: &str) -> Terms {
    Terms::new(&action(Kind::Delete, path), "rule", &lineage(&[], &[])).unwrap()
}

#[test]
fn terms_depend_on_the_bytes_and_not_on_their_order() {
    let terms = |scripts: &[&str]| Terms::new(&action(Kind::Delete, "/w/a"), "rule", &lineage(scripts, &[])).unwrap();
    assert_eq!(terms(&["a", "b"]), terms(&["b", "a", "b"]));
    assert_ne!(terms(&["a", "b"]), terms(&["a", "c"]));
    assert_ne!(terms(&["a", "b"]), terms(&["a"]));
}

#[test]
fn an_exec_is_granted_with_its_arguments() {
    let terms = |argv: &[&str]| Terms::new(&action(Kind::Exec, "/bin/git"), "rule", &lineage(&[], argv)).unwrap();
    assert_ne!(terms(&["git", "push"]), terms(&["git", "push", "--force"]));
}

#[test]
fn what_is_not_fully_known_has_no_terms() {
    let with = |actor: Program| Lineage(vec![Arc::new(actor)]);
    let exec = action(Kind::Exec, "/bin/git");
    assert!(Terms::new(&exec, "rule", &with(Program { opaque: true, ..Program::default() })).is_none());
    assert!(Terms::new(&exec, "rule", &with(Program { argv_cut: true, ..Program::default() })).is_none());
    for facts in [Facts::UNIDENTIFIED, Facts::UNREADABLE] {
        assert!(Terms::new(&Action { facts, ..exec.clone() }, "rule", &with(Program::default())).is_none());
    }
}

#[test]
fn grants_expire_and_are_capped_for_each_workspace() {
    let home = tempfile::tempdir().unwrap();
    let store = Store::new(&Dirs::under(home.path()));
    let grant = |workspace: &str, path: &str| Grant::new(Path::new(workspace), deletion(path), now()).unwrap();
    let old = Grant::new(Path::new("/other"), deletion("/expired"), now() - LIFETIME).unwrap();
    let full = (0..MOST_GRANTS).map(|number| grant("/w", &format!("/{number}")));
    store.change(|grants| grants.extend([old, grant("/other", "/kept")].into_iter().chain(full))).unwrap();
    store.add(grant("/w", "/new")).unwrap();
    let targets: Vec<_> = store.list().unwrap().iter().map(|grant| grant.terms.target.to_string()).collect();
    assert_eq!(targets.len(), MOST_GRANTS + 1);
    assert_eq!([&targets[0], &targets[1], &targets[MOST_GRANTS]], ["/kept", "/1", "/new"]);
}

#[test]
fn a_damaged_store_grants_nothing_and_is_left_alone() {
    let home = tempfile::tempdir().unwrap();
    let mut grants = Grants::new(&Dirs::under(home.path()), Path::new("/w"), false);
    grants.add_for_good(deletion("/a")).unwrap();
    fs::write(grants.store.path(), "{").unwrap();
    assert!(grants.cover(&deletion("/a")).is_err() && grants.add_for_good(deletion("/b")).is_err());
    assert!(grants.cover(&deletion("/b")).unwrap());
    assert_eq!(fs::read(grants.store.path()).unwrap(), b"{");
}

#[test]
fn version_1_opens_and_a_later_one_is_refused() {
    let text = include_str!("v1.json");
    let [grant] = parse(text.as_bytes()).unwrap().try_into().unwrap();
    let push = lineage(&[], &["git", "push", "a\nb"]);
    assert_eq!(Some(grant.terms), Terms::new(&action(Kind::Exec, "/usr/bin/git"), "git-push", &push));
    let error = parse(text.replace("\"version\": 1", "\"version\": 2").as_bytes()).unwrap_err();
    assert!(error.to_string().contains("version 2"), "{error}");
}
