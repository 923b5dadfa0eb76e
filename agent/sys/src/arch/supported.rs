//! The targets that have a file here. The build script refuses any other.

pub fn is_supported(target: &str) -> bool {
    target.ends_with("-linux-gnu") && (target.starts_with("x86_64-") || target.starts_with("aarch64-"))
}

#[test]
fn other_systems_widths_and_byte_orders_are_refused() {
    assert!(is_supported("x86_64-unknown-linux-gnu") && is_supported("aarch64-unknown-linux-gnu"));
    let others =
        "aarch64-apple-darwin aarch64_be-unknown-linux-gnu x86_64-unknown-linux-gnux32 riscv64gc-unknown-linux-gnu";
    assert!(!others.split(' ').any(is_supported));
}
