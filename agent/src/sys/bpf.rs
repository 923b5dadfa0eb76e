//! Raw calls of the eBPF gate.
