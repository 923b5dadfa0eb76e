//! The user's real ssh and gpg agents sign for a sandbox, and do nothing else for it.

use serde_json::Value;
use syshold_tests::{USER, World, wait_until};

const SSH: &str = "mkdir -p ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519; ssh-add -q ~/.ssh/id_ed25519
    echo \"ada $(cat ~/.ssh/id_ed25519.pub)\" > ~/.ssh/allowed_signers
    git config --global gpg.ssh.allowedSignersFile ~/.ssh/allowed_signers
    git config --global gpg.format ssh; git config --global user.signingKey ~/.ssh/id_ed25519.pub";
const GPG: &str = "gpg --batch --passphrase '' --quick-generate-key ada@example.com future-default 2> /dev/null
    git config --global user.signingKey ada@example.com; echo hidden | gpg -qer ada@example.com > letter";
const COMMIT: &str = "git commit -qS --allow-empty -m signed && git verify-commit HEAD";

pub fn add_ssh_agent(world: &mut World) {
    world.export("SSH_AUTH_SOCK", world.home().join("agent"));
    world.start(world.shell(r#"exec ssh-agent -D -a "$SSH_AUTH_SOCK""#));
    wait_until("the ssh agent", || world.exists("../agent"));
    world.sh(&format!("set -e; {SSH}")).ok();
}

fn signatures(world: &World) -> Vec<Value> {
    world.decisions().into_iter().filter(|it| it["action"] == "sign").map(|it| it["rule"].clone()).collect()
}

#[test]
fn ssh_signs_a_commit_and_keeps_its_key() {
    let mut world = World::new();
    add_ssh_agent(&mut world);
    let ran = world.run(&["--with", "ssh"], COMMIT).ok();
    assert!(world.questions().is_empty() && signatures(&world) == ["signature"], "{ran}");
    world.sh("git verify-commit HEAD").ok();
    assert!(!world.run(&[], COMMIT).succeeded());

    let harm = "ssh-add -D; cat ~/.ssh/id_ed25519; ssh-add -l";
    let ran = world.run(&["--with", "ssh"], harm).ok();
    assert!(!ran.stdout.contains("PRIVATE") && ran.stderr.contains("refused to change the ssh agent"), "{ran}");
    let control = world.sh(harm);
    assert!(control.stdout.contains("PRIVATE") && !control.succeeded());
}

#[test]
fn a_signature_for_another_use_asks() {
    let mut world = World::new();
    add_ssh_agent(&mut world);
    let script = "echo challenge | ssh-keygen -Y sign -n forge-login -f ~/.ssh/id_ed25519.pub";
    assert!(!world.run(&["--with", "ssh"], script).stdout.contains("SIGNATURE"));
    assert_eq!(signatures(&world), ["unread-signature"]);
    assert!(world.sh(script).ok().stdout.contains("SIGNATURE"));
}

#[test]
fn another_socket_in_the_relays_place_is_not_reached() {
    let mut world = World::new();
    add_ssh_agent(&mut world);
    let script = r#"ln -sf ~/agent "$SSH_AUTH_SOCK" && echo swapped; ssh-add -D"#;
    assert_eq!(world.run(&["--with", "ssh"], script).stdout, "swapped\n");
    world.sh("ssh-add -l").ok();
}

#[test]
fn with_no_agent_the_message_says_how_to_start_one() {
    let ran = World::new().run(&["--with", "ssh"], "ssh-add -l");
    assert!(!ran.succeeded() && ran.stderr.contains("eval $(ssh-agent)"), "{ran}");
}

#[test]
fn gpg_signs_a_commit_and_neither_decrypts_nor_exports() {
    only_signs(&World::new());
}

/// There gpg looks for its agent outside its home.
#[test]
fn gpg_does_the_same_in_a_login_session() {
    let (world, uid) = (World::new(), USER);

    world.root_sh(&format!("install -d -m 700 -o {uid} /run/user/{uid}")).ok();
    only_signs(&world);
    world.sh(&format!("set -e; cd /run/user/{uid}/gnupg; test -S S.gpg-agent; ! ls -d d.*")).ok();
}

fn only_signs(world: &World) {
    world.sh(&format!("set -e; {GPG}")).ok();
    let ran = world.run(&["--with", "gpg"], COMMIT).ok();
    assert!(world.questions().is_empty() && signatures(world) == ["signature"], "{ran}");
    world.sh("git verify-commit HEAD").ok();

    let harm = "gpg -qd letter; gpg --batch -a --export-secret-keys; true";
    let ran = world.run(&["--with", "gpg"], harm).ok();
    assert!(ran.stdout.is_empty() && ran.stderr.contains("it only lists keys and signs"), "{ran}");
    let control = world.sh(harm).stdout;
    assert!(control.starts_with("hidden") && control.contains("PRIVATE KEY"));
}
