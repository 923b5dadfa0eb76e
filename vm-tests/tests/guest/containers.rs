//! Real Podman, with its default capabilities, seccomp profile and namespaces, and the daemon outside.

use syshold_tests::{Ran, USER, World};
use syshold_vm_tests::world;

/// An image of the fixture's home, with the host's programs mounted into it.
const IMAGE: &str =
    "set -e; cd ../..; mkdir -p image/etc image/home image/usr image/opt image/tmp; chmod 1777 image/tmp
    cp -a home image/home/dev; for name in bin lib lib64; do ln -s usr/$name image/$name; done";

const HOLD_AND_UNDO: &str = r#"set -e
    syshold run --backend $BACKEND --on-hold wait -- sh -c 'echo $$ > pid; exec rm notes.md' &
    until syshold holds --json | grep -q notes.md; do kill -0 $!; sleep 1; done
    test -e notes.md
    test "$(syshold holds --json | jq '.lineage[-1].pid')" = "$(cat pid)"
    syshold approve "$(syshold holds --json | jq -r .id)"
    wait $!
    test ! -e notes.md
    syshold undo --yes
    cat notes.md"#;

fn podman(world: &World, flags: &str, script: &str) -> Ran {
    let mut command = world.root_shell(&format!(
        "cd ../..; HOME=$PWD exec podman --root $PWD/storage --runroot /run/containers --cgroup-manager cgroupfs \
        --events-backend none run --rm --network none --volume /usr:/usr:ro --volume $(dirname $(command -v syshold)):/opt:ro \
        --volume $SYSHOLD_DAEMON:/run/syshold/daemon.sock --env PATH=/opt:/usr/bin --env HOME=/home/dev --user {USER}:{USER} \
        --workdir /home/dev/project {flags} --rootfs $PWD/image:O sh -c \"$SCRIPT\""
    ));
    command.env("SCRIPT", script);
    world.start(command).wait()
}

fn with_image() -> World {
    let world = world();
    world.root_sh(IMAGE).ok();
    world
}

#[test]
fn a_delete_is_held_and_undone_on_either_back_end() {
    let world = with_image();
    for backend in ["seccomp", "ebpf"] {
        let ran = podman(&world, &format!("--env BACKEND={backend}"), HOLD_AND_UNDO)
            .ok()
            .says(&format!("{backend} back end"));
        assert!(ran.stdout.ends_with("the only copy\n"), "{ran}");
    }
}

#[test]
fn the_containers_memory_limit_binds_a_sandbox() {
    let world = with_image();
    let hog = "syshold run --backend ebpf -- sh -c 'dd if=/dev/zero of=/dev/null bs=200M count=1; echo status $?'";
    assert_eq!(podman(&world, "--memory 128m", hog).stdout, "status 137\n");
    assert_eq!(podman(&world, "", hog).stdout, "status 0\n");
}
