//! The review page, the report and ntfy.

mod browser;
mod page;
mod phone;

use syshold_tests::{Job, World, build_directory, supplies, wait_for};

const HOSTILE: &str = "<img src=x onerror=alert(1)>\x1b[2J.md";

/// A few steps, with something of each kind that needs attention.
const JOB: &str = r#"
sh -c 'echo "int add(int a, int b) { return a + b; }" >> src/main.c; sed -i s/Demo/Shop/ README.md'
cp README.md "$HOSTILE"
sh -c 'cat .env.local > /dev/null; echo TOKEN=hunter2 >> .env.local; head -c 99 /dev/zero > blob.bin'
rm notes.md
sh -c 'echo make > .git/hooks/pre-commit'
cat ~/diary
true"#;

fn with_a_run() -> World {
    let mut world = World::new();
    world.export("HOSTILE", HOSTILE);
    world.write("../diary", "dear diary");
    world.write("job.sh", JOB);
    let mut run = world.launcher(&["--task", "Rename the project, and tidy up"]);
    run.args(["sh", "job.sh"]);
    world.start(run).wait().ok();
    world
}

/// The server, and its address.
fn serve(world: &World) -> (Job, String) {
    let server = world.start(world.shell("exec syshold review --no-open"));
    let address = wait_for("the page's address", || server.stdout().strip_suffix('\n').map(String::from));
    (server, address)
}

fn with_supplies(mut world: World) -> World {
    let place = world.root().join("supplies");
    world.bind_directory(&supplies::review(&build_directory()).unwrap(), &place);
    world.add_to_path(&place.join("conda/bin"));
    world.export("NODE_PATH", place.join("node/node_modules"));
    world
}
