//! The page as a client sees it, and the report.

use syshold_tests::{World, wait_until};

use crate::{serve, with_a_run};

/// The status, then the headers and the body.
fn fetch(world: &World, arguments: &str) -> (u16, String) {
    let reply = world.sh(&format!("curl -si {arguments}")).ok().stdout;
    (reply[9..12].parse().unwrap(), reply)
}

fn latest(world: &World) -> String {
    world.sh("syshold log --list | tail -1").ok().stdout.split(' ').next().unwrap().into()
}

fn origin(address: &str) -> &str {
    &address[..address.trim_end_matches('/').rfind('/').unwrap()]
}

#[test]
fn it_needs_the_token_its_own_host_and_its_own_origin() {
    let world = World::new();
    let (_server, address) = serve(&world);
    let (status, reply) = fetch(&world, &address);
    assert!(status == 200 && reply.contains("content-security-policy: default-src 'none'"), "{reply}");
    assert!(address.starts_with("http://127.0.0.1:"));

    let job = world.start(world.sandbox(&["--on-hold", "wait"], "rm notes.md"));
    let approve = format!("-d choice=once {address}holds/{}", world.hold("notes.md")["id"].as_str().unwrap());
    let own = origin(&address);
    for refused in [
        format!("{own}/"),
        format!("{own}/{:032}/", 0),
        format!("-H 'Host: rebound.test' {address}"),
        format!("-H 'Origin: http://localhost:3000' {address}"),
        format!("-H 'Origin: null' {approve}"),
        approve.clone(),
    ] {
        assert_eq!(fetch(&world, &refused).0, 403, "{refused}");
    }
    assert!(world.exists("notes.md"));
    assert_eq!(fetch(&world, &format!("-H 'Origin: {own}' {approve}")).0, 303);
    job.wait().ok();
    assert_eq!(fetch(&world, &format!("-H 'Origin: {own}' {approve}")).0, 422);
}

#[test]
fn the_token_is_in_no_argument() {
    let mut world = World::new();
    world.write(
        "../bin/xdg-open",
        "#!/bin/sh\ncat /proc/[0-9]*/cmdline > ~/arguments; stat -c %a \"$1\" | cat - \"$1\" > ~/o; mv ~/o ~/opened",
    );
    world.sh("chmod +x ../bin/xdg-open").ok();
    world.add_to_path(&world.home().join("bin"));
    let server = world.start(world.shell("exec syshold review"));
    wait_until("the browser", || world.exists("../opened"));
    let address = server.stdout().trim().to_owned();
    assert!(world.read("../opened").starts_with("600\n") && world.read("../opened").contains(&address));
    assert!(!world.read("../arguments").contains(&address[origin(&address).len()..]));
}

#[test]
fn a_sandbox_that_has_the_token_cannot_answer_its_own_hold() {
    let world = World::new();
    let (_server, address) = serve(&world);
    let (own, port) = (origin(&address), origin(&address).rsplit(':').next().unwrap());
    let policy = world.policy("rule = [{ id = 'any', action = ['connect', 'listen'], tier = 'allow' }]");
    world.root_sh("echo 127.0.0.1 alias.test >> /etc/hosts").ok();
    let attempts = |id: &str| {
        let ways = ["127.0.0.1", "0.0.0.0", "[::ffff:127.0.0.1]", "localhost", "alias.test"];
        let post = |host| {
            format!(
                "curl -s --connect-to ::{host}:{port} -H 'Origin: {own}' -d choice=once {address}holds/{id} && echo reached; "
            )
        };
        ways.map(post).concat()
    };
    let script = format!("rm notes.md & read -r id < id; {} : > tried; wait", attempts("$id"));
    world.sh("mkfifo id").ok();
    let job = world.start(world.sandbox(&["--on-hold", "wait", "--policy", &policy], &script));
    let hold = world.hold("notes.md");
    let id = hold["id"].as_str().unwrap();
    world.sh(&format!("echo {id} > id")).ok();
    wait_until("its attempts", || world.exists("tried"));
    let ran = world.run(&["--mode", "unsupervised"], &attempts(id)).says("kept for `syshold review`");
    assert!(ran.stdout.is_empty() && job.stdout().is_empty() && world.holds().len() == 1 && world.exists("notes.md"));
    world
        .run(&["--policy", &policy], "python3 -c 'import socket; socket.create_server((\"127.0.0.1\", 61544))'")
        .exits(1);

    assert!(world.sh(&attempts(id)).stdout.starts_with("reached"));
    job.wait();
    assert!(!world.exists("notes.md"));
}

#[test]
fn a_run_is_shown_with_what_needs_attention_first_and_a_damaged_line_is_named() {
    let world = with_a_run();
    let (_server, address) = serve(&world);
    let damage = r#"sed -i -e '3s/.*/{garbage/' -e '$s/"status":/"status":[],"was":/'"#;
    world.sh(&format!("{damage} ~/.local/state/syshold/latest/audit.jsonl")).ok();
    let (_, page) = fetch(&world, &format!("{address}runs/{}", latest(&world)));
    let (attention, steps) = page.split_once("<h2>Steps").unwrap();
    for part in ["Line 3 of the log is damaged", "secret read", "delete notes.md", "pre-commit", "--read "] {
        assert!(attention.contains(part), "{part}: {attention}");
    }
    assert_eq!(attention.matches("of the log is damaged").count(), 2, "{attention}");
    let step = |command| steps.split("<li id=").find(|step| step.contains(command)).unwrap();
    assert!(step("sed -i").contains("changed  src/main.c") && step("rm notes.md").contains("no other copy"), "{steps}");
    let (_, changes) = fetch(&world, &format!("{address}runs/{}/changes", latest(&world)));
    assert!(changes.contains("it is binary (99 B)") && changes.contains("hunter2"), "{changes}");
}

#[test]
fn an_undo_is_not_carried_out_once_its_plan_has_changed() {
    let world = with_a_run();
    let (_server, address) = serve(&world);
    let undo = format!("{address}runs/{}/undo", latest(&world));
    let confirm = |page: String| {
        let digest = &page.split_once(r#"name="plan" value=""#).unwrap().1[..64];
        fetch(&world, &format!("-H 'Origin: {}' -d plan={digest} {undo}", origin(&address))).1
    };
    let seen = fetch(&world, &undo).1;
    world.write("blob.bin", "mine now");
    let again = confirm(seen);
    assert!(again.contains("the plan has changed") && world.read("README.md") == "# Shop\n", "{again}");
    assert!(confirm(again).contains("Not everything was put back"));
    assert_eq!([world.read("README.md"), world.read("blob.bin")], ["# Demo\n", "mine now"]);
}

#[test]
fn the_report_loads_nothing_and_leaves_out_secret_files() {
    let world = with_a_run();
    world.run(&[], "echo TOKEN=hunter3 >> .env.local; mv .env.local plain.txt; echo visible > \"$HOSTILE\"").ok();
    for (run, shown) in [("$(syshold log --list | head -1 | cut -c -22)", "+# Shop"), ("", "+visible")] {
        world.sh(&format!("syshold report {run} --output ../report.html")).ok();
        let report = world.read("../report.html");
        assert!(report.contains(shown) && report.contains("its content is left out"), "{report}");
        for absent in ["TOKEN=fake", "+TOKEN", "<img", "<script", "<link", "<form", "\x1b", "href=\"/", "url("] {
            assert!(!report.contains(absent), "{absent}: {report}");
        }
    }
}

#[test]
fn what_was_allowed_is_shown_under_the_request_that_led_to_it() {
    let world = World::new();
    let script = r#"sh -c true
        echo '{ "hook_event_name": "UserPromptSubmit", "prompt": "<b>tidy</b>" }' | syshold hook claude
        sh -c 'rm notes.md; echo make > .envrc; curl -s api.test'"#;
    world.run(&["--mode", "unsupervised", "--profile", "claude"], &format!("{script}; true")).ok();
    world.sh("syshold report --output ../report.html").ok();
    let report = world.read("../report.html");
    let step =
        report.split("<li id=").skip(1).find(|step| step.contains("rm notes.md") && step.contains("<blockquote>"));
    for part in ["&#60;b&#62;tidy", ">only copy<", ">guarded file<", "connect api.test:80", "deleted  notes.md"] {
        assert!(step.is_some_and(|step| step.contains(part)), "{part}: {report}");
    }
}
