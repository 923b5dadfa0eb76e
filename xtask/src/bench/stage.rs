//! Takes one sample, in a throwaway home with a network of its own.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::time::ClockId;
use syshold_tests::{World, mocks::SPARE_HOST};

use super::rows::{Backend, Contender, Gauge, Row};
use crate::{
    cargo::Profile,
    host::{self, Run},
};

/// Where the kit and the Rust toolchain appear, since every sandbox may read under `/usr`.
const KIT: &str = "/usr/local/src";
const RUST: &str = "/usr/src";
/// A hold waits, as it does for a user, so that the outer ring is there. No row has one, and this makes one fail its row.
const USER_POLICY: &str = "version = 1\nholds.timeout = '1s'\n";
/// Where systemd would put a login.
const LOGIN_CGROUP: &str = "/sys/fs/cgroup/user.slice/user-1000.slice/session-1.scope";
const RUNTIME_SETTINGS: &str = r#"{
    "network": { "allowedDomains": [], "deniedDomains": [] },
    "filesystem": { "denyRead": [], "allowWrite": [".", "/tmp"], "denyWrite": [] }
}"#;

pub struct Stage {
    pub world: World,
    pub backend: Backend,
    server: SocketAddr,
    peers: Vec<Contender>,
}

impl Stage {
    pub fn new(backend: Backend, kit: &Path) -> Result<Self> {
        let world: World = World::new();
        // A copy, so that a guest does not read it from the host while it counts.
        let copy: PathBuf = world.root().join("kit");
        Command::new("cp").arg("-r").args([kit, &copy]).run()?;
        Command::new("chmod").args(["-R", "a+rX"]).arg(&copy).run()?;
        world.bind_directory(&copy, KIT.as_ref());
        world.bind_directory(&copy.join("rust").read_link()?, RUST.as_ref());
        world.write(world.home().join(".config/syshold/policy.toml"), USER_POLICY);
        world.write(world.home().join(".srt-settings.json"), RUNTIME_SETTINGS);

        let listener: TcpListener = world.inside(|| TcpListener::bind((SPARE_HOST, 0)))?;
        let server: SocketAddr = listener.local_addr()?;
        thread::spawn(move || listener.incoming().flatten().for_each(|client| _ = serve(client)));

        let mut peers = vec![Contender::Floor, Contender::MinimalGate, Contender::Bubblewrap];
        if copy.join("bin/sandlock").exists() {
            peers.extend([Contender::Sandlock, Contender::SandboxRuntime]);
        }
        peers.retain(|_| backend == Backend::Seccomp);
        Ok(Self { world, backend, server, peers })
    }

    pub fn contenders(&self, row: &Row) -> Vec<Contender> {
        let needed = row.needs(self.backend);
        let peers = self.peers.iter().filter(|peer| row.peers && !needed.contains(peer));
        needed.iter().chain(peers).copied().collect()
    }

    /// Makes the row's directory, and does the work once to warm the caches.
    pub fn prepare(&self, row: &Row, contender: Contender) -> Result<()> {
        let directory: PathBuf = self.directory(row, contender);
        if directory.exists() {
            return Ok(());
        }
        self.world.sh(&format!("mkdir {}", directory.display())).ok();
        self.untimed(row, contender, row.setup.as_deref())?;
        self.sample(row, contender).map(drop)
    }

    pub fn sample(&self, row: &Row, contender: Contender) -> Result<u64> {
        self.untimed(row, contender, row.reset.as_deref())?;
        nix::unistd::syncfs(File::open(self.world.root())?)?;
        let script: String = match &row.before {
            None => row.work.clone(),
            Some(before) => format!("({before}) >&2 && echo && read -r _ && ({}) >&2 && echo", row.work),
        };
        let session = row.before.iter().map(|_| "setsid".to_owned());
        let sandbox = self.wrapper(row, contender);
        let wrapper: Vec<String> = session.chain(sandbox.iter().filter(|_| !row.outside).cloned()).collect();
        let mut command: Command = self.command(row, contender, &wrapper, &script)?;
        command.env("RUN", sandbox.join(" "));
        let cost: Result<u64> = self.world.inside(|| match row.before {
            None => self.time(|| command.show()),
            Some(_) => self.time_inside(command),
        });
        cost.with_context(|| self.last_words())
    }

    /// Runs a gauge in an empty directory, with an empty store.
    pub fn read(&self, gauge: &Gauge) -> Result<f64> {
        let mut command = self.world.shell(&format!(
            "set -e; export PATH={KIT}/bin:$PATH XDG_STATE_HOME=~/gauge/state
             mkdir -p ~/gauge/work; cd ~/gauge/work; trap 'rm -rf ~/gauge' EXIT
             stored() {{ du -sB1 $XDG_STATE_HOME | cut -f1; }}\n{}",
            gauge.script
        ));
        command.env("RUN", format!("syshold run --quiet --backend {} --on-hold deny --", self.backend.name()));
        if gauge.browser {
            host::install(&["chromium-headless-shell", "fonts-dejavu-core"])?;
            let place = self.world.root().join("browser");
            self.world.bind_directory(&syshold_tests::supplies::review(&Profile::Debug.directory())?, &place);
            command.env("NODE", place.join("conda/bin/node")).env("NODE_PATH", place.join("node/node_modules"));
        }
        let output = self.world.inside(|| command.read())?;
        output.lines().last().and_then(|line| line.parse().ok()).context("it printed no figure")
    }

    /// A sandbox that has started and waits for input.
    pub fn idle_sandbox(&self) -> Result<Child> {
        let mut command: Command = self.world.sandbox(&["--backend", self.backend.name()], "echo; read -r _");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut sandbox: Child = self.world.inside(|| command.spawn())?;
        sandbox.stdout.as_mut().context("no pipe")?.read_exact(&mut [0]).context("the idle sandbox did not start")?;
        Ok(sandbox)
    }

    fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<u64> {
        let start: u64 = self.clock()?;
        work()?;
        Ok(self.clock()? - start)
    }

    /// Times from a line written to the command until a line comes back.
    ///
    /// The command has a session of its own, and in a guest a cgroup, as a login has. A baseline that shared both with
    /// our server would switch to it more cheaply than any real client can.
    fn time_inside(&self, mut command: Command) -> Result<u64> {
        let mut child: Child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut lines: io::Lines<BufReader<ChildStdout>> =
            BufReader::new(child.stdout.take().context("no pipe")?).lines();
        lines.next().context("`before` failed")??;
        if self.backend == Backend::Ebpf {
            fs::create_dir_all(LOGIN_CGROUP)?;
            fs::write(Path::new(LOGIN_CGROUP).join("cgroup.procs"), child.id().to_string())?;
        }
        let cost: u64 = self.time(|| {
            child.stdin.take().context("no pipe")?.write_all(b"\n")?;
            lines.next().context("`work` failed")??;
            Ok(())
        })?;
        ensure!(child.wait()?.success(), "the sandbox failed after its work");
        Ok(cost)
    }

    fn clock(&self) -> Result<u64> {
        if self.backend == Backend::Seccomp {
            return Ok(Duration::from(ClockId::CLOCK_MONOTONIC.now()?).as_nanos().try_into()?);
        }
        // The time that all tasks have run, which in this guest is their instructions. It leaves out waiting for the
        // emulated disk, and grows when a task leaves the CPU.
        thread::sleep(Duration::from_micros(100));
        let statistics: String = fs::read_to_string("/proc/schedstat")?;
        let busy = statistics.lines().find_map(|line| line.strip_prefix("cpu0 ")?.split(' ').nth(6)?.parse().ok());
        busy.context("/proc/schedstat has an unknown format")
    }

    fn wrapper(&self, row: &Row, contender: Contender) -> Vec<String> {
        let words: String = match contender {
            Contender::Syshold | Contender::Smaller(_) => {
                let policy: Option<String> =
                    row.policy.as_ref().map(|toml| format!("--policy {}", self.world.policy(toml)));
                let (backend, flags): (&str, String) = (self.backend.name(), row.flags.join(" "));
                format!("syshold run --backend {backend} --on-hold wait {flags} {} --", policy.unwrap_or_default())
            }
            Contender::Bare | Contender::SmallerBare(_) => String::new(),
            Contender::Floor => format!("{KIT}/bin/syshold-baseline floor"),
            Contender::MinimalGate => format!("{KIT}/bin/syshold-baseline gate"),
            Contender::Bubblewrap => format!(
                "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp --bind {0} {0} --",
                self.directory(row, contender).display()
            ),
            Contender::Sandlock => {
                let network = "--net-allow-bind * --net-allow 127.0.0.1";
                format!("{KIT}/bin/sandlock run -r / -w /dev/null -w /tmp -w . {network} --")
            }
            Contender::SandboxRuntime => format!("{KIT}/node_modules/.bin/srt --"),
        };
        words.split_whitespace().map(str::to_owned).collect()
    }

    fn untimed(&self, row: &Row, contender: Contender, script: Option<&str>) -> Result<()> {
        let Some(script) = script else { return Ok(()) };
        let mut command: Command = self.command(row, contender, &[], script)?;
        self.world.inside(|| command.show()).with_context(|| self.last_words())
    }

    fn command(&self, row: &Row, contender: Contender, wrapper: &[String], script: &str) -> Result<Command> {
        let script: String = format!("PATH={KIT}/bin:{RUST}/bin:$PATH\n{script}");
        let words: Vec<&str> = wrapper.iter().map(String::as_str).chain(["sh", "-ec", &script]).collect();
        let mut command: Command = self.world.command(words[0]);
        command
            .args(&words[1..])
            .current_dir(self.directory(row, contender))
            .env("PROJECTS", format!("{KIT}/projects"))
            .env("SERVER", self.server.to_string())
            .env("CURL_CA_BUNDLE", self.world.home().join("nginx/server.pem"))
            .env("N", size(row, contender).to_string());
        // Not /dev/null, at which grep stops early.
        let output: File = File::create(self.world.root().join("output"))?;
        command.stdout(output.try_clone()?).stderr(output);
        Ok(command)
    }

    fn directory(&self, row: &Row, contender: Contender) -> PathBuf {
        self.world.home().join(format!("{}-{}", row.id, size(row, contender)))
    }

    fn last_words(&self) -> String {
        let output: String = fs::read_to_string(self.world.root().join("output")).unwrap_or_default();
        format!("a command said: {}", &output[output.ceil_char_boundary(output.len().saturating_sub(1000))..])
    }
}

fn size(row: &Row, contender: Contender) -> u32 {
    if let Contender::Smaller(n) | Contender::SmallerBare(n) = contender { n } else { row.n }
}

/// Reads a length and sends that many bytes.
fn serve(mut client: TcpStream) -> io::Result<()> {
    static BLOCK: [u8; 1 << 16] = [0; 1 << 16];
    let mut length: [u8; 8] = [0; 8];
    client.read_exact(&mut length)?;
    let length: usize = usize::from_le_bytes(length);
    (0..length).step_by(BLOCK.len()).try_for_each(|sent| client.write_all(&BLOCK[..BLOCK.len().min(length - sent)]))
}
