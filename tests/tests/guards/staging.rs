//! A guarded file that git writes has no name until its bytes are known or allowed.

use syshold_tests::World;

const COMMIT: &str = r#"git update-index --cacheinfo "100644,$(echo planted | git hash-object -w --stdin),.envrc"
    git commit -qm planted"#;
const CHECK_OUT: &str = "git checkout -q HEAD -- .envrc";

fn world() -> World {
    let world = World::new();
    world.sh("echo old > .envrc; git add .envrc; git commit -qm old").ok();
    world
}

fn names(world: &World) -> String {
    world.sh("ls -A").ok().stdout
}

#[test]
fn other_bytes_are_a_question_with_a_diff_and_the_old_file_stays_meanwhile() {
    for (answer, left) in [("approve", "planted\n"), ("deny", "old\n")] {
        let world = world();
        let before = names(&world);
        let job = world.start(world.sandbox(&["--on-hold", "wait"], &format!("{COMMIT}; {CHECK_OUT}; cat .envrc")));
        let hold = world.hold("envrc");
        assert!(hold["details"].to_string().contains(r#""-old","+planted""#), "{hold}");
        assert_eq!(world.read(".envrc"), "old\n");
        world.answer(answer, &hold, &[]).ok();
        assert_eq!(job.wait().ok().stdout, left);
        assert_eq!(names(&world), before);
        world.syshold(&["undo", "--yes"]).ok();
        assert_eq!(world.read(".envrc"), "old\n");
    }
}

#[test]
fn known_bytes_ask_nothing_and_can_be_undone() {
    let world = world();
    world.sh("git checkout -qb other; echo other > .envrc; git commit -qam other; git checkout -q main").ok();
    assert_eq!(world.run(&[], "git checkout -q other; cat .envrc").ok().stdout, "other\n");
    assert!(world.questions().is_empty());
    world.syshold(&["undo", "--yes"]).ok();
    assert_eq!(world.read(".envrc"), "old\n");
}

#[test]
fn what_the_user_saves_during_the_question_stays() {
    let world = world();
    let job = world.start(world.sandbox(&["--on-hold", "wait"], &format!("{COMMIT}; {CHECK_OUT}")));
    let hold = world.hold("envrc");
    world.write(".envrc", "mine\n");
    world.approve(&hold, &[]);
    job.wait().says("dropped what was written");
    assert_eq!(world.read(".envrc"), "mine\n");
}

#[test]
fn a_commit_of_an_earlier_run_is_not_the_users() {
    let world = world();
    world.run(&[], COMMIT).ok();
    world.run(&[], CHECK_OUT).says("denied");
    assert_eq!(world.read(".envrc"), "old\n");
    world.sh("git commit -q --allow-empty -m seen").ok();
    world.run(&[], CHECK_OUT).ok();
    assert_eq!(world.read(".envrc"), "planted\n");
}

/// Any program can call itself `husky`, and keep its file open.
#[test]
fn no_way_of_writing_shows_under_the_name_while_the_file_is_open() {
    for write in [
        "os.write(file, b'planted')",
        "os.ftruncate(file, 7); mmap.mmap(file, 7).write(b'planted')",
        "os.posix_fallocate(file, 0, 7); mmap.mmap(file, 7).write(b'planted')",
        "os.sendfile(file, os.open('source', 0), 0, 7)",
    ] {
        let world = world();
        world.write("source", "planted");
        let open = "import mmap, os, sys\nfile = os.open('.envrc', os.O_RDWR)";
        world.write("husky", format!("#!/usr/bin/python3\n{open}\n{write}\nprint('written', flush=True)\nwhile not os.path.exists('go'): pass\n"));
        world.sh("chmod +x husky").ok();
        let before = names(&world);
        let job = world.start(world.sandbox(&[], "./husky"));
        syshold_tests::wait_until(write, || job.stdout().contains("written"));
        assert_eq!(world.read(".envrc"), "old\n", "{write}");
        world.write("go", "");
        job.wait().says("denied overwrite");
        world.sh("rm go").ok();
        assert_eq!((world.read(".envrc"), names(&world)), ("old\n".into(), before), "{write}");
    }
}

/// Or the file would get its name back in a later second than git has noted for it.
#[test]
fn a_write_at_the_end_of_a_second_waits_for_the_next() {
    let world = world();
    let writer = "#!/usr/bin/python3
import os, time
for _ in range(3):
    while not 0.98 < (began := time.time()) % 1: time.sleep(0.005)
    file = os.open('.envrc', os.O_WRONLY | os.O_TRUNC)
    os.write(file, b'old\\n')
    written = os.fstat(file).st_mtime
    os.close(file)
    os.unlink(open('next', 'w').name)
    assert int(written) > int(began), (began, written)
";
    world.write("husky", writer);
    world.sh("chmod +x husky").ok();
    world.start(world.sandbox(&[], "./husky")).wait().ok();
    assert_eq!(world.read(".envrc"), "old\n");
}
