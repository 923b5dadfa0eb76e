//! The eBPF gate on a real kernel. What holds for both back ends is in `/tests`.

// Tests start in the order of their names, so the long wait overlaps the rest.
mod a_long_wait;
mod cgroups;
mod containers;
mod file_systems;
mod holds;
mod identity;
mod scripts;
mod socket;
mod users;
