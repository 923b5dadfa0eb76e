//! A workspace's `.syshold.toml`, which anybody may have written.

#![cfg_attr(fuzzing, no_main)]

use std::path::PathBuf;

use syshold::{
    action::{Action, Facts, Kind, Lineage, Target, Tier},
    policy::{Policy, Sources, WORKSPACE_POLICY},
    state::Dirs,
};
use syshold_fuzz::{assert_printable, plant};
use tempfile::TempDir;

fn check(bytes: &[u8]) {
    let home: TempDir = TempDir::new().unwrap();
    let (dirs, workspace): (Dirs, PathBuf) = (Dirs::under(home.path()), home.path().join("project"));
    // The user's policy has no rule, so it asks about everything.
    plant(&dirs.config.join("policy.toml"), "version = 1\nextends = []");
    plant(&workspace.join(WORKSPACE_POLICY), bytes);

    let policy: Policy = match Policy::load(&Sources::default(), &dirs, &workspace) {
        Ok(policy) => policy,
        Err(error) => return assert_printable(&format!("{error:#}")),
    };
    policy.warnings().iter().for_each(|warning| assert_printable(warning));
    let host: Target = Target::Host { name: "api.staging.example.com".into(), port: 443 };
    for (kind, target) in [(Kind::Delete, Target::Path(workspace.join("db/migrations/1"))), (Kind::Connect, host)] {
        let tier: Tier = policy.decide(&Action { kind, target, facts: Facts::empty() }, &Lineage::default()).tier;
        assert!(tier >= Tier::Ask, "an untrusted file has loosened the policy");
    }
    assert!(
        policy.write_roots().is_empty() && policy.settings().judges.is_empty() && policy.settings().notify.is_empty()
    );
}

syshold_fuzz::target!(check);
