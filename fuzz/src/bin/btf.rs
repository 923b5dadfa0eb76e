//! The kernel's description of its types, and a module's on top of it.

#![cfg_attr(fuzzing, no_main)]

use syshold_daemon::btf::Btf;

fn check(bytes: &[u8]) {
    let Ok(kernel) = Btf::parse(bytes, None) else { return };
    let module: Btf<'_> = Btf::parse(bytes, Some(&kernel)).expect("a base does not change what parses");
    for btf in [&kernel, &module] {
        let _ = (btf.offset("outer.a"), btf.offset("outer.b.c"), btf.arity("f"));
    }
}

syshold_fuzz::target!(check);
