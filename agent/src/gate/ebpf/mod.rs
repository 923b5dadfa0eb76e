//! The eBPF gate, as the supervisor sees it.
