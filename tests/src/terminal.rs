//! A user's terminal: a real pty, with an emulator reading its other end.

use std::{
    fs::File,
    io::{Read, Write},
    os::unix::fs::{OpenOptionsExt, fchown},
    process::{Child, Command},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use nix::{fcntl::OFlag, pty, sys::termios};

use crate::{World, patience, wait_for};

pub const COLUMNS: u16 = 100;
const ROWS: u16 = 32;

pub struct Terminal {
    pub path: String,
    master: File,
    slave: File,
    parser: Arc<Mutex<vt100::Parser>>,
}

impl Terminal {
    pub fn new(world: &World) -> Self {
        Self::with_size(world, ROWS, COLUMNS)
    }

    pub fn with_size(world: &World, rows: u16, columns: u16) -> Self {
        let (master, slave, path): (File, File, String) = world.inside(|| {
            let master: pty::PtyMaster = pty::posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
            pty::unlockpt(&master).unwrap();
            let path = pty::ptsname_r(&master).unwrap();
            let slave = File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(&path).unwrap();
            (File::from(std::os::fd::OwnedFd::from(master)), slave, path)
        });
        fchown(&slave, Some(world.uid()), None).unwrap();
        world.sh(&format!("stty -F {path} rows {rows} cols {columns}")).ok();
        let parser = Arc::new(Mutex::new(vt100::Parser::new(rows.try_into().unwrap(), columns.try_into().unwrap(), 0)));
        let (mut output, emulator) = (master.try_clone().unwrap(), Arc::clone(&parser));
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                emulator.lock().unwrap().process(&buffer[..count]);
            }
        });
        Self { path, master, slave, parser }
    }

    /// Starts a command as the leader of a session on this terminal. Ctrl-C works even if the tests ignore it, as a
    /// shell's background job does.
    pub fn start(&self, world: &World, command: &Command) -> Child {
        let mut leader = world.command("env");
        leader.args(["--default-signal", "setsid", "--ctty"]);
        leader.arg(command.get_program()).args(command.get_args()).env("TERM", "xterm-256color");
        leader.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        leader.current_dir(command.get_current_dir().unwrap());
        let side = || self.slave.try_clone().unwrap();
        leader.stdin(side()).stdout(side()).stderr(side());
        world.spawn(leader)
    }

    pub fn press(&self, keys: &str) {
        (&self.master).write_all(keys.as_bytes()).unwrap();
    }

    /// Waits until the screen has all that was printed so far.
    pub fn drain(&self) {
        (&self.slave).write_all("\n∎".as_bytes()).unwrap();
        self.expect("∎");
    }

    pub fn screen(&self) -> vt100::Screen {
        self.parser.lock().unwrap().screen().clone()
    }

    pub fn text(&self) -> String {
        self.screen().contents()
    }

    /// Waits until the screen shows `text`.
    #[track_caller]
    pub fn expect(&self, text: &str) {
        let start = Instant::now();
        while !self.text().contains(text) {
            assert!(start.elapsed() < patience(), "the screen never showed `{text}`:\n{}", self.text());
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// Types a line at a full-screen program. One that gets the return with the rest takes it all for pasted text.
    #[track_caller]
    pub fn enter(&self, line: &str) {
        self.press(line);
        self.expect(line);
        thread::sleep(patience() / 400);
        self.press("\r");
    }

    /// Waits for the prompt about `target`, and types a line at it.
    #[track_caller]
    pub fn answer(&self, target: &str, line: &str) {
        self.expect(target);
        self.expect("Allow?");
        self.press(&format!("{line}\r"));
    }

    pub fn is_cooked(&self) -> bool {
        let wanted = termios::LocalFlags::ICANON | termios::LocalFlags::ECHO;
        termios::tcgetattr(&self.slave).unwrap().local_flags.contains(wanted)
    }
}

#[track_caller]
pub fn status(mut child: Child) -> Option<i32> {
    wait_for("the command to end", || child.try_wait().unwrap()).code()
}
