//! The root side of the eBPF gate.
