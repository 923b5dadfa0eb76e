//! Random sequences of file calls give the same results, errnos and final tree in a sandbox that allows all as in none.

use std::env;

use syshold_tests::World;

const CALLS: usize = 400;

/// Older files, so that calls go to the supervisor as well as the short way.
const OLDER: &str = "umask 22; mkdir fixed a a/b; echo one >b; echo two >a/c; ln b a/d; ln -s a c; ln -s g d";

#[test]
fn random_file_calls_end_the_same_with_and_without_a_sandbox() {
    let seeds: u32 = env::var("SYSHOLD_TEST_SEEDS").map_or(12, |count| count.parse().unwrap());
    let world = World::new();
    let each_seed = |side: &str, work: &str| {
        format!("set -e; for seed in $(seq {seeds}); do (mkdir -p {side}/$seed; cd {side}/$seed; {work}); done")
    };
    let calls = format!("echo seed $seed; probe-random $seed {CALLS}");
    world.sh(&each_seed("bare", OLDER)).ok();
    world.sh(&each_seed("held", OLDER)).ok();

    let bare = world.sh(&each_seed("bare", &calls)).ok().stdout;
    let held = world.run(&["--mode", "unsupervised"], &each_seed("held", &calls)).ok().stdout;

    let first_difference = |(bare, held): (&str, &str)| {
        let (left, right) = bare.lines().zip(held.lines()).find(|(left, right)| left != right)?;
        Some(format!("seed {}\n  bare: {left}\n  held: {right}", bare.lines().next()?))
    };
    let differences: Vec<_> = bare.split("seed ").zip(held.split("seed ")).filter_map(first_difference).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert_eq!(bare.lines().count(), held.lines().count());
    for errno in ["ENOENT", "EEXIST", "ENOTDIR", "EISDIR", "ELOOP", "EFAULT", "ENAMETOOLONG", "EBADF", "ENOTEMPTY", "0"]
    {
        assert!(bare.contains(&format!("= {errno}\n")), "no call ended with {errno}");
    }
    assert!(world.decisions().iter().any(|decision| decision["action"] == "rename"), "the supervisor saw no rename");
}
