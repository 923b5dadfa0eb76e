//! Every map is filled with junk from outside, and the ring by a sandbox whose daemon is stopped.

use std::{
    fs,
    os::fd::{AsFd, AsRawFd},
};

use aya::maps::{Array, MapData, MapInfo, MapType, Queue};
use nix::sys::signal::Signal;
use syshold_tests::{Job, OTHER_USER, PAUSE, World, wait_until};

use crate::{alone, stop};

const NO_VERDICT: &str = "with no verdict";

#[test]
fn whatever_is_full_no_call_passes_without_a_verdict() {
    alone(|world| {
        let daemon = world.start_daemon();
        // The daemon holds no descriptor on most maps, but it made them all just now.
        let oldest = fs::read_dir(format!("/proc/{}/fdinfo", daemon.pid())).unwrap().flatten().filter_map(|entry| {
            fs::read_to_string(entry.path()).ok()?.lines().find_map(|line| line.strip_prefix("map_id:\t")?.parse().ok())
        });
        let oldest: u32 = oldest.min().unwrap();
        let maps: Vec<MapInfo> = aya::maps::loaded_maps().flatten().filter(|map| map.id() + 32 > oldest).collect();
        let named = |name| maps.iter().rfind(|map| map.name_as_str() == Some(name)).unwrap();
        let of_type = |wanted| maps.iter().filter(move |map| map.map_type().is_ok_and(|kind| kind == wanted));
        let mut tables: Vec<_> = of_type(MapType::Hash).filter_map(MapInfo::name_as_str).collect();
        tables.sort();
        tables.dedup();
        assert_eq!(
            tables,
            ["HOLDS", "MEMBERS", "OPEN_SCRIPTS", "SANDBOXES", "STAGED"],
            "each table needs a step below"
        );

        caches_forget(world, || caches(oldest).for_each(|map| _ = Junk::fill(&map)));
        ring_overflows(world, &daemon);

        let job = around(world, "probe unlink src/main.c", || Junk::fill(named("HOLDS")));
        job.wait().exits(1).says(NO_VERDICT);
        assert!(world.exists("src/main.c"));

        world.write("job.sh", ": > ran\n");
        let job = around(world, "sh job.sh", || Junk::fill(named("OPEN_SCRIPTS")));
        assert!(!job.wait().says(NO_VERDICT).succeeded() && !world.exists("ran"));

        world.sh("echo guarded > .envrc && git add .envrc && git commit -qm guarded && rm .envrc").ok();
        let job = around(world, "git checkout .envrc", || Junk::fill(named("STAGED")));
        assert!(!job.wait().says(NO_VERDICT).succeeded());
        world.sh("test ! -s .envrc").ok();

        for table in ["SANDBOXES", "MEMBERS"] {
            let _junk = Junk::fill(named(table));
            world.run(&[], ": > ran").exits(125).says("too many sandboxes");
            assert!(!world.exists("ran"));
        }
        world.run(&[], "sh job.sh && rm .gitignore").ok();
        a_full_share_stops_only_its_user(world, named("TAKEN"), named("WITHDRAWN"));

        let mut slots: Queue<_, u32> =
            aya::maps::Map::Queue(MapData::from_id(named("FREE_SLOTS").id()).unwrap()).try_into().unwrap();
        let job = around(world, "echo new > src/main.c", || while slots.pop(0).is_ok() {});
        assert!(!job.wait().says(NO_VERDICT).succeeded());
        assert!(world.read("src/main.c").contains("main"));
        stop(daemon);
    });
}

/// Those made since a map, which leaves out what an earlier daemon's programs may still hold.
fn caches(since: u32) -> impl Iterator<Item = MapInfo> {
    let is_cache = move |map: &MapInfo| map.id() > since && map.map_type().is_ok_and(|kind| kind == MapType::LruHash);
    aya::maps::loaded_maps().flatten().filter(is_cache)
}

#[test]
fn the_caches_are_large_only_while_there_are_sandboxes() {
    alone(|world| {
        let before = aya::maps::loaded_maps().flatten().map(|map| map.id()).max().unwrap_or(0);
        let daemon = world.start_daemon();
        let entries = || caches(before).map(|map| map.max_entries()).sum::<u32>();
        for _ in 0..2 {
            wait_until("the caches to be small", || entries() < 4096);
            let script = format!("echo new > own; {PAUSE}; rm own && ! rm notes.md");
            let mut job = world.start_paused(world.sandbox(&[], &script));
            assert!(entries() > 1 << 18);
            job.resume();
            job.wait().ok();
        }
        stop(daemon);
    });
}

/// Runs `script` in a sandbox that began before `fault`, and keeps what that returns until the script is done.
fn around<T>(world: &World, script: &str, fault: impl FnOnce() -> T) -> Job {
    let script = format!("{PAUSE}; ({script}); status=$?; {PAUSE}; exit $status");
    let mut job = world.start_paused(world.sandbox(&[], &script));
    let _fault = fault();
    job.resume();
    job.await_pause();
    job.resume();
    job
}

fn a_full_share_stops_only_its_user(world: &World, taken: &MapInfo, withdrawn: &MapInfo) {
    let open = |map: &MapInfo| aya::maps::Map::Array(MapData::from_id(map.id()).unwrap());
    let mut taken: Array<_, [u64; 3]> = open(taken).try_into().unwrap();
    let withdrawn: Array<_, u64> = open(withdrawn).try_into().unwrap();
    let account = world.uid() % taken.len();
    let none = |account| [withdrawn.get(&account, 0).unwrap(), 0, 0];
    wait_until("the room of every entry so far to be given back", || taken.get(&account, 0).unwrap() == none(account));

    let job = around(world, "probe unlink src/main.c", || {
        taken.set(account, [none(account)[0] + (1 << 13), 0, 0], 0).unwrap();
        let mut other = World::without_daemon(OTHER_USER);
        other.export("SYSHOLD_DAEMON", world.daemon_socket());
        other.run(&[], "rm README.md").ok();
    });
    job.wait().exits(1).says(NO_VERDICT);
    assert!(world.exists("src/main.c"));
    taken.set(account, none(account), 0).unwrap();
}

/// What was routine is judged again, and what was not stays held.
fn caches_forget(world: &World, fill: impl FnOnce()) {
    let script = format!("echo 1 >> notes.md; {PAUSE}; echo 2 >> notes.md && rm README.md && ! rm notes.md");
    let mut job = world.start_paused(world.sandbox(&[], &script));
    fill();
    job.resume();
    job.wait().ok();
    assert_eq!(world.read("notes.md"), "the only copy\n1\n2\n");
}

fn ring_overflows(world: &World, daemon: &Job) {
    let flood = "long=$(printf %016000d 0); for n in $(seq 80); do /bin/true $long; done";
    let mut job = world.start_paused(world.sandbox(&[], &format!("{PAUSE}; {flood}; {PAUSE}; rm notes.md")));
    daemon.signal(Signal::SIGSTOP);
    job.resume();
    job.await_pause();
    daemon.signal(Signal::SIGCONT);
    job.resume();
    job.wait().exits(1);
    assert!(world.exists("notes.md"));
    assert!(world.log().iter().any(|record| record["kind"] == "gap"), "the log hides what it lost");
}

/// Entries that fill a map. Dropping them takes them out again.
struct Junk {
    map: aya::maps::MapFd,
    keys: Vec<u8>,
    count: u32,
}

impl Junk {
    const UPDATE_BATCH: u32 = 26;
    const DELETE_BATCH: u32 = 27;

    fn fill(map: &MapInfo) -> Self {
        let (size, count) = (map.key_size() as usize, map.max_entries());
        let key = |number: u32| number.to_ne_bytes().into_iter().chain([0xfe].repeat(size - 4));
        let mut junk = Self { map: map.fd().unwrap(), keys: (0..count).flat_map(key).collect(), count };
        junk.count = junk.batch(Self::UPDATE_BATCH, &vec![0; map.value_size() as usize * count as usize]);
        assert!(junk.count + 8 > count, "only {} entries went into {:?}", junk.count, map.name_as_str());
        junk
    }

    /// Gives the number of entries that it got through.
    #[expect(unsafe_code, reason = "aya has no batches, and wants the sizes of entries at compile time")]
    fn batch(&self, command: u32, values: &[u8]) -> u32 {
        let count_and_map = u64::from(self.count) | (self.map.as_fd().as_raw_fd() as u64) << 32;
        let mut attributes = [0, 0, self.keys.as_ptr() as u64, values.as_ptr() as u64, count_and_map, 0, 0];
        // SAFETY: the buffers have `count` entries of the map's sizes, and outlive the call.
        unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_mut_ptr(), size_of_val(&attributes)) };
        attributes[4] as u32
    }
}

impl Drop for Junk {
    fn drop(&mut self) {
        self.batch(Self::DELETE_BATCH, &[]);
    }
}
