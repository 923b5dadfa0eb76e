//! The real package managers and git, over TLS and under the registries' real names, with the default policy.
//!
//! The servers and the resolver are in the test's own network, which has no way out.

use std::{fs, os::unix::process::CommandExt, path::Path, process::Command};

use syshold_tests::{Job, Ran, World, matches, mocks::SPARE_HOST, wait_until};

const RESOLVER: &str = "127.0.0.54";
const TRUST: [&str; 5] = ["NODE_EXTRA_CA_CERTS", "PIP_CERT", "CARGO_HTTP_CAINFO", "GIT_SSL_CAINFO", "CURL_CA_BUNDLE"];
const CRATES: &str = "rule = [{ id = 'crates', action = 'request', host = '{index,static}.crates.io', when = 'read-only', tier = 'allow' }]";

struct Internet {
    world: World,
    server: Job,
}

impl Internet {
    fn new() -> Self {
        let mut world = World::new();
        TRUST.iter().for_each(|name| world.export(name, "/tmp/site/ca.crt"));
        world.write("/tmp/site/serve.py", include_str!("serve.py"));
        world.sh(&format!("cd /tmp/site\n{}", include_str!("stock.sh"))).ok();
        fs::write(world.root().join("resolv.conf"), format!("nameserver {RESOLVER}\noptions timeout:20\n")).unwrap();
        // The host's own configuration may name a mirror.
        world
            .root_sh(
                "for file in /etc/pip.conf /etc/npmrc /usr/etc/npmrc /etc/gitconfig; do
            test ! -f $file || mount --bind /dev/null $file; done",
            )
            .ok();
        let mut command = world.shell(&format!("cd /tmp/site; exec python3 serve.py {SPARE_HOST} {RESOLVER}"));
        command.uid(0);
        let mut server = world.start(command);
        wait_until("the registries to start", || {
            assert!(server.is_running(), "{}", server.stderr());
            server.stdout().contains("ready")
        });
        Self { world, server }
    }

    fn run(&self, script: &str) -> Ran {
        self.world.run(&[], script)
    }

    /// The work succeeds with no question, and the log has it under this name.
    #[track_caller]
    fn is_routine(&self, script: &str, host: &str) {
        self.run(script).ok();
        assert_eq!(self.world.questions(), Vec::<serde_json::Value>::new());
        assert!(self.world.decisions().iter().any(|decision| decision["target"] == format!("{host}:443")));
    }

    /// The same through the proxy, where the log has each request.
    #[track_caller]
    fn is_routine_when_opened(&self, flags: &[&str], script: &str, host: &str) {
        self.world.run(flags, script).ok();
        assert_eq!(self.world.questions(), Vec::<serde_json::Value>::new());
        assert!(self.world.decisions().iter().any(|it| it["action"] == "request" && matches(it, "target", host)));
    }

    /// The rule holds the script, and the servers hear of it only when it runs with no sandbox.
    #[track_caller]
    fn is_held(&self, script: &str, rule: &str, traces: &[&str]) {
        let heard = || traces.iter().filter(|trace| self.server.stdout().contains(**trace)).count();
        let ran = self.run(script);
        assert!(self.world.questions().iter().any(|question| matches(question, "rule", rule)), "{ran}");
        assert_eq!(heard(), 0, "{}", self.server.stdout());
        let control = self.world.sh(script);
        assert_eq!(heard(), traces.len(), "{control}");
    }
}

#[test]
fn npm_installs_but_a_postinstall_and_a_publish_are_held() {
    let internet = Internet::new();
    internet.world.write("package.json", r#"{"name": "ours", "version": "1.0.0"}"#);
    internet.is_routine("npm install quiet", "registry.npmjs.org");
    assert!(internet.world.exists("node_modules/quiet/package.json"));
    internet.world.sh("rm -rf node_modules package-lock.json").ok();
    let again = "npm install --cache /tmp/empty quiet";
    internet.is_routine_when_opened(&["--with", "npm"], again, "registry.npmjs.org");
    let calls = ["dns telemetry.example", "GET telemetry.example/installed", "GET registry.npmjs.org/installed"];
    internet.is_held("rm -rf node_modules/chatty; npm install chatty", "unknown-host", &calls);
    internet.is_held(
        "npm publish --//registry.npmjs.org/:_authToken=fake",
        "publish",
        &["PUT registry.npmjs.org/ours"],
    );
}

/// The first of the two addresses of `pypi.org` is dead.
#[test]
fn pip_installs() {
    let internet = Internet::new();
    let script = "python3 -m venv --without-pip --system-site-packages .venv && .venv/bin/python -m pip install demo";
    internet.is_routine(script, "files.pythonhosted.org");
    internet.world.sh("cd /; ~/project/.venv/bin/python -c 'import demo'").ok();
    let again = ".venv/bin/python -m pip install --no-cache-dir --force-reinstall demo";
    internet.is_routine_when_opened(&["--with", "pypi"], again, "files.pythonhosted.org");
}

#[test]
fn cargo_fetches() {
    let internet = Internet::new();
    let world = &internet.world;
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).output().unwrap().stdout;
    let toolchain = world.home().join(".rustup/toolchain");
    world.bind_directory(Path::new(str::from_utf8(&sysroot).unwrap().trim()), &toolchain);
    world.write("Cargo.toml", "[package]\nname = 'ours'\nedition = '2021'\n[dependencies]\ndemo = '1'\n");
    world.write("src/lib.rs", "");
    internet.is_routine("PATH=~/.rustup/toolchain/bin:$PATH cargo fetch", "static.crates.io");
    world.sh("test -s ~/.cargo/registry/cache/*/demo-1.0.0.crate && rm -r ~/.cargo/registry/*").ok();
    let opened = world.policy(CRATES);
    internet.is_routine_when_opened(&["--policy", &opened], "PATH=~/.rustup/toolchain/bin:$PATH cargo fetch", "static");
}

#[test]
fn git_clones_but_a_push_is_held() {
    let internet = Internet::new();
    internet.is_routine("git clone -q https://github.com/demo/demo.git && git -C demo fetch", "github.com");
    assert_eq!(internet.world.read("demo/README.md"), "# Demo\n");
    internet.is_routine_when_opened(
        &["--with", "github"],
        "git clone -q https://github.com/demo/demo.git again",
        "github.com",
    );
    internet.is_held("git -C demo push origin HEAD:topic", "git-push", &["service=git-receive-pack"]);
}
