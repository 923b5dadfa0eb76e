//! Refuses an unsupported target in one sentence. This runs early, before the dependencies fail in hundreds.

#[path = "src/arch/supported.rs"]
mod supported;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let target = std::env::var("TARGET").expect("cargo names the target");
    if !supported::is_supported(&target) {
        println!(
            "cargo::error=syshold does not run on {target}; it runs on Linux with glibc, for x86-64 or arm64, also in a \
             container or a virtual machine"
        );
    }
}
