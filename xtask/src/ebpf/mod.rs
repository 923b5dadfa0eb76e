//! Builds the hooks for the BPF target with the stable compiler.
//!
//! The object is committed, so that `cargo install` needs none of these tools.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Error, Result, ensure};

use crate::{
    cargo::{cargo, target},
    host::{Run, cached, checkout, entries, step},
    rustc, stamp,
};

const TARGET: &str = "bpfel-unknown-none";
const LINKER_VERSION: &str = "0.13.0";

#[derive(clap::Args)]
pub struct Options {
    /// Write nothing: check format and lints, and that the sources build to the bytes of the committed object
    #[arg(long)]
    pub check: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let directory: PathBuf = checkout().join("agent-ebpf");
    let toolchain: Toolchain = Toolchain::get()?;
    if options.check {
        return check_object(&directory, &toolchain);
    }
    let object: Vec<u8> = toolchain.build()?;
    fs::write(directory.join(stamp::OBJECT), &object)?;
    fs::write(directory.join(stamp::STAMP), stamp::digests(&directory)? + &toolchain.description())?;
    step(&format!("Wrote agent-ebpf/{}, {} KiB", stamp::OBJECT, object.len() / 1024));
    Ok(())
}

fn check_object(directory: &Path, toolchain: &Toolchain) -> Result<()> {
    step("Checking the eBPF hooks");
    cargo(&["fmt", "--check"]).current_dir(directory.join("hooks")).run()?;
    stamp::check(directory).map_err(Error::msg)?;
    // `cargo clippy` would go through `core` a second time.
    let mut clippy = toolchain.cargo("rustc");
    clippy.env("RUSTC_WORKSPACE_WRAPPER", "clippy-driver").args(["--locked", "--", "--deny", "warnings"]).run()?;
    ensure!(
        toolchain.build()? == fs::read(directory.join(stamp::OBJECT))?,
        "agent-ebpf/{} is not what its sources build to with {}; run `cargo xtask ebpf`",
        stamp::OBJECT,
        toolchain.compiler
    );
    Ok(())
}

struct Toolchain {
    /// As `rustc --version` prints it.
    compiler: String,
    sysroot: PathBuf,
    library: PathBuf,
    linker: PathBuf,
}

impl Toolchain {
    fn get() -> Result<Self> {
        let (compiler, sysroot) = (rustc::version()?, rustc::sysroot()?);
        Ok(Self { library: rustc::library_source()?, linker: linker(&sysroot)?, compiler, sysroot })
    }

    /// The last lines of the stamp.
    fn description(&self) -> String {
        format!("compiler = \"{}\"\nlinker = \"bpf-linker {LINKER_VERSION}\"\n", self.compiler)
    }

    fn cargo(&self, subcommand: &str) -> Command {
        let mut flags: Vec<String> = vec![
            "-Ctarget-cpu=v3".to_owned(),
            "-Cdebuginfo=2".to_owned(),
            "-Clink-arg=--btf".to_owned(),
            // Otherwise clearing even a small struct is a call that goes by bytes.
            "-Clink-arg=--disable-expand-memcpy-in-order".to_owned(),
            format!("-Clinker={}", self.linker.display()),
        ];
        for (path, name) in [(checkout(), "/syshold"), (&self.library, "/rust")] {
            flags.push(format!("--remap-path-prefix={}={name}", path.display()));
        }
        let mut command: Command = cargo(&[subcommand, "--release", "--target", TARGET]);
        command
            .current_dir(checkout().join("agent-ebpf/hooks"))
            .env("CARGO_TARGET_DIR", target().join("ebpf"))
            // The caller's choice would change the bytes.
            .env("CARGO_INCREMENTAL", "0")
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
            .env("RUSTC_WRAPPER", checkout().join("xtask/src/ebpf/reproducible.sh"));
        // No release of Rust ships `core` for BPF.
        rustc::build_library(&mut command, &self.library, "core");
        command
    }

    fn build(&self) -> Result<Vec<u8>> {
        self.cargo("build").run()?;
        let linked: PathBuf = target().join("ebpf").join(TARGET).join("release/syshold-hooks");
        let stripped: PathBuf = linked.with_extension("o");
        // DWARF is there only for the linker to derive BTF from.
        let host: String = Command::new("rustc").args(["--print", "host-tuple"]).read()?;
        Command::new(self.sysroot.join("lib/rustlib").join(host).join("bin/rust-objcopy"))
            .env("LD_LIBRARY_PATH", self.sysroot.join("lib"))
            .arg("--strip-debug")
            .args([&linked, &stripped])
            .run()?;
        Ok(fs::read(stripped)?)
    }
}

/// bpf-linker, linked against the compiler's own LLVM so that it reads the compiler's bitcode.
fn linker(sysroot: &Path) -> Result<PathBuf> {
    let root: PathBuf = cached(&format!("bpf-linker-{LINKER_VERSION}"), "Building bpf-linker", |directory| {
        let llvm: PathBuf = cached("llvm", "Linking to the compiler's LLVM", |llvm| {
            let shared: PathBuf = entries(&sysroot.join("lib"))?
                .into_iter()
                .find(|file| file.to_string_lossy().contains("/libLLVM.so."))
                .context("the compiler has no shared LLVM; use rustup's")?;
            fs::create_dir(llvm.join("lib"))?;
            symlink(&shared, llvm.join("lib/libLLVM.so"))?;
            Ok(symlink(&shared, llvm.join(shared.strip_prefix(sysroot)?))?)
        })?;
        cargo(&["install", "bpf-linker", "--version", LINKER_VERSION, "--locked", "--debug", "--quiet"])
            .args(["--no-default-features", "--features", "llvm-22", "--root"])
            .arg(directory)
            .env("LLVM_PREFIX", llvm)
            .env("CARGO_PROFILE_DEV_DEBUG", "false")
            .run()
    })?;
    Ok(root.join("bin/bpf-linker"))
}
