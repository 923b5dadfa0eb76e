use std::{ffi::OsString, os::unix::fs::symlink};

use super::*;
use crate::{
    call::{Actor, CallId, ImageId},
    state::Dirs,
};

/// A home that is also the workspace.
struct Bench {
    root: PathBuf,
    _home: tempfile::TempDir,
}

impl Bench {
    fn new(files: &[(&str, &str)]) -> Self {
        let home = tempfile::tempdir().unwrap();
        let bench = Self { root: home.path().canonicalize().unwrap(), _home: home };
        files.iter().for_each(|(name, text)| bench.write(name, text));
        bench
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.root.join(name).parent().unwrap()).unwrap();
        fs::write(self.root.join(name), text).unwrap();
    }

    fn scripts(&self, pins: &[&str]) -> Result<Scripts> {
        let policy = Policy::load_alone("default".as_ref(), &Dirs::under(&self.root), &self.root)?;
        let floor = Floor::new(&[], std::slice::from_ref(&self.root))?;
        let pins: Vec<Pin> = pins.iter().map(|pin| OsString::from(pin).into()).collect();
        fs::create_dir_all(self.root.join("state"))?;
        Scripts::open(&pins, policy.into(), floor.into(), &self.root, &self.root.join("state"))
    }

    fn request(&self, name: &str) -> Request {
        let named = self.root.join(name);
        let file = Object::at(&named.canonicalize().unwrap(), false).unwrap();
        let call = Call::Load(Load { content: expected::read(&file), file, named });
        Request { id: CallId(1), actor: Actor { pid: 7, tid: 7, image: ImageId(1) }, call }
    }

    fn load(&self, scripts: &mut Scripts, by: &str, name: &str) -> Code {
        match scripts.inspect(&self.request(name), &Lineage(vec![program(&[by], &[])])) {
            Inspection::Code(code) => code,
            other => panic!("{name}: {other:?}"),
        }
    }
}

fn program(argv: &[&str], scripts: &[Script]) -> Arc<Program> {
    let argv: Vec<OsString> = argv.iter().map(Into::into).collect();
    Program { names: argv[..1].to_vec(), argv, scripts: scripts.to_vec(), ..Program::default() }.into()
}

#[test]
fn other_bytes_at_a_pinned_path_come_with_a_diff() {
    let bench = Bench::new(&[("build.sh", "echo a\n"), ("sub/build.sh", "another file")]);
    let mut scripts = bench.scripts(&["build.sh"]).unwrap();
    for name in ["build.sh", "sub/build.sh"] {
        assert_eq!(bench.load(&mut scripts, "sh", name).action.facts, Facts::WORKSPACE);
    }
    bench.write("build.sh", "echo b\n");
    let code = bench.load(&mut scripts, "sh", "build.sh");
    assert!(code.action.facts.contains(Facts::PIN_CHANGED) && !code.repeat);
    assert_eq!(code.details[1..], ["@@ line 1", "-echo a", "+echo b"]);

    scripts.allowed(&bench.request("build.sh"), &code);
    assert_eq!(bench.load(&mut scripts, "sh", "build.sh").action.facts, Facts::WORKSPACE);
    bench.write("build.sh", "echo c\n");
    assert!(bench.load(&mut scripts, "sh", "build.sh").action.facts.contains(Facts::PIN_CHANGED));
}

#[test]
fn a_pin_is_known_by_any_spelling_even_once_a_swap_is_undone() {
    let bench = Bench::new(&[("tools/a.sh", "good"), ("evil/a.sh", "evil"), ("sub/x", "")]);
    let mut scripts = bench.scripts(&["./tools/a.sh"]).unwrap();
    let at = |name| bench.root.join(name);
    symlink(".", at("here")).unwrap();
    fs::rename(at("tools"), at("aside")).unwrap();
    symlink("evil", at("tools")).unwrap();
    assert!(bench.load(&mut scripts, "sh", "evil/a.sh").action.facts.contains(Facts::PIN_CHANGED));

    let requests = ["tools/a.sh", "sub/../tools/a.sh", "here/tools/./a.sh"].map(|name| bench.request(name));
    fs::remove_file(at("tools")).unwrap();
    fs::rename(at("aside"), at("tools")).unwrap();
    for request in requests {
        let Inspection::Code(code) = scripts.inspect(&request, &Lineage::default()) else { panic!() };
        assert_eq!(code.action.target, Target::Path(at("tools/a.sh")));
        assert!(code.action.facts.contains(Facts::PIN_CHANGED), "{request:?}");
    }
}

#[test]
fn bytecode_does_not_stand_in_for_a_pinned_module() {
    let bench =
        Bench::new(&[("m.py", ""), ("m.pyc", "x"), ("c/m.cpython-311.pyc", "x"), ("c/mm.cpython-311.pyc", "x")]);
    let mut scripts = bench.scripts(&["m.py"]).unwrap();
    assert!(matches!(
        scripts.inspect(&bench.request("c/m.cpython-311.pyc"), &Lineage::default()),
        Inspection::Refuse(_)
    ));
    assert!(bench.load(&mut scripts, "python3", "m.pyc").action.facts.contains(Facts::PIN_CHANGED));
    assert_eq!(bench.load(&mut scripts, "python3", "c/mm.cpython-311.pyc").action.facts, Facts::WORKSPACE);
}

#[test]
fn a_pin_that_cannot_be_taken_says_why() {
    let bench = Bench::new(&[("a=b", ""), ("sub/x", "")]);
    let error = |pin| format!("{:#}", bench.scripts(&[pin]).err().unwrap());
    assert!(error("missing").contains("No such file"));
    assert!(error("sub/x=12ab").contains("64 hexadecimal digits"));
    assert!(error("sub").contains("it is a directory"));
    assert!(bench.scripts(&["a=b"; 101]).is_err());

    let mut scripts = bench.scripts(&["a=b", &format!("later={}", Digest::of(b"x"))]).unwrap();
    for (text, changed) in [("x", false), ("y", true)] {
        bench.write("later", text);
        assert_eq!(bench.load(&mut scripts, "sh", "later").action.facts.contains(Facts::PIN_CHANGED), changed);
    }
}

#[test]
fn a_login_file_counts_when_a_shell_loads_it_changed_or_new() {
    let bench = Bench::new(&[(".bashrc", "a\n"), (".zshrc", "z\n")]);
    let mut scripts = bench.scripts(&[]).unwrap();
    bench.write(".bashrc", "a\nb\n");
    bench.write(".profile", "new\n");
    let cases = [("bash", ".bashrc"), ("sh", ".profile"), ("zsh", ".zshrc"), ("python3", ".bashrc")];
    let changed =
        cases.map(|(by, name)| bench.load(&mut scripts, by, name).action.facts.contains(Facts::LOGIN_CHANGED));
    assert_eq!(changed, [true, true, false, false]);
}

#[test]
fn what_cannot_be_read_is_unreadable_and_opaque() {
    let bench = Bench::new(&[]);
    let mut scripts = bench.scripts(&[]).unwrap();
    nix::unistd::mkfifo(&bench.root.join("fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    fs::File::create(bench.root.join("huge.sh")).unwrap().set_len(Load::SIZE_LIMIT + 1).unwrap();
    for (name, why) in [("fifo", "not a regular file"), ("huge.sh", "larger than 64 MiB")] {
        let code = bench.load(&mut scripts, "sh", name);
        assert!(code.action.facts.contains(Facts::UNREADABLE) && code.opaque && !code.repeat);
        assert!(code.details[0].contains(why));
    }
    fs::rename(bench.root.join("huge.sh"), bench.root.join("table.csv")).unwrap();
    let data = bench.load(&mut scripts, "sh", "table.csv");
    assert!(data.opaque && !data.action.facts.contains(Facts::UNREADABLE));
}

#[test]
fn excerpts_come_from_the_judged_bytes_and_never_from_a_secret() {
    let makefile = "# notes.md\r\nall:\r\n\tcc -o firm a.c\r\nclean:\r\n\trm -f notes.md\r\n\trm a.o\r\n";
    let bench = Bench::new(&[("Makefile", makefile), (".env", "KEY=notes.md")]);
    let mut scripts = bench.scripts(&[]).unwrap();
    let loaded = ["Makefile", ".env"].map(|name| bench.load(&mut scripts, "make", name).script.unwrap());
    bench.write("Makefile", "rewritten");
    let lineage = Lineage(vec![program(&["make"], &loaded), program(&["rm", "-f", "notes.md"], &[])]);
    let action =
        Action { kind: Kind::Delete, target: Target::Path(bench.root.join("notes.md")), facts: Facts::empty() };
    assert_eq!(scripts.excerpts(&action, &lineage), ["Makefile:5: rm -f notes.md"]);
    drop(scripts);
    assert_eq!(loaded.map(|script| stored(&bench.root.join("state"), script.sha256).is_some()), [true, false]);
}

#[test]
fn code_from_a_stream_or_an_eval_is_opaque() {
    let scripts = Bench::new(&[]).scripts(&[]).unwrap();
    let is_opaque = |line: &str| {
        let argv: Vec<OsString> = line.split(',').map(Into::into).collect();
        scripts.is_opaque(&Exec { path: argv[0].clone().into(), argv, ..Exec::default() })
    };
    let opaque = [
        "sh",
        "bash,-s,--,x",
        "bash,-euo,pipefail",
        "bash,/dev/fd/63",
        "python3,-",
        "python3,-W,ignore",
        "python3,-Wignore::ResourceWarning,-",
        "python3,-E,-",
        "node",
        "make,-f,-",
        "sh,-c,eval \"$(cat x)\"",
        "sh,-ec,a && eval $b",
        "bash,-c,. <(curl x)",
        "python3,-c,exec(input())",
    ];
    let seen = [
        "cat",
        "make",
        "sh,a.sh",
        "bash,-euo,pipefail,a.sh,-s",
        "sh,-c,rm $x",
        "bash,-c,eval 'rm $x' && echo $y",
        "sh,-c,echo eval $x",
        "python3,-mpytest",
        "python3,-I,a.py",
        "node,-e,/a/.exec(b)",
        "node,--version",
    ];
    opaque.iter().for_each(|line| assert!(is_opaque(line), "{line}"));
    seen.iter().for_each(|line| assert!(!is_opaque(line), "{line}"));
}
