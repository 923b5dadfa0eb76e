//! Loads the programs that attach to a function. aya cannot attach a program in any way but the one that its section
//! names, and has no `fmod_ret`.

use std::{
    collections::HashSet,
    ffi::CStr,
    os::fd::{AsFd, AsRawFd, OwnedFd},
};

use anyhow::{Context, Result, anyhow};
use aya::{Ebpf, maps::Map};
use aya_obj::{Object, generated::bpf_attach_type};
use nix::errno::Errno;
use syshold_sys::bpf::Tracer;

use super::{hooks, programs::REFUSED};

/// Room for the verifier's whole account, of which the last lines are shown.
const LOG_BYTES: usize = 64 << 20;
const LOG_LINES: usize = 12;

pub struct Loader {
    object: Object,
    types: OwnedFd,
}

impl Loader {
    /// Links the programs to the maps that aya has made.
    pub fn new(made: &Ebpf) -> Result<Self> {
        let (mut object, types) = hooks::parse()?;
        let maps: Vec<(String, aya_obj::Map)> = object.maps.drain().collect();
        let linked = maps.iter().filter_map(|(name, map)| match made.map(name)? {
            Map::Array(data)
            | Map::HashMap(data)
            | Map::ArrayOfMaps(data)
            | Map::Queue(data)
            | Map::RingBuf(data)
            | Map::PerCpuArray(data)
            | Map::Unsupported(data) => Some((name.as_str(), data.fd().as_fd().as_raw_fd(), map)),
            _ => None,
        });
        let sections: HashSet<usize> = object.functions.keys().map(|&(section, _)| section).collect();
        object.relocate_maps(linked, &sections)?;
        object.relocate_calls(&sections)?;
        Ok(Self { object, types })
    }

    /// `target` is an id in the kernel's BTF.
    pub fn load(&self, name: &str, how: bpf_attach_type, target: u32) -> Result<OwnedFd> {
        let program: &aya_obj::Program = self.object.programs.get(name).context("there is no such program")?;
        let code: &aya_obj::Function = &self.object.functions[&program.function_key()];
        let tracer: Tracer<'_> = Tracer { code, license: &program.license, types: self.types.as_fd(), how, target };
        tracer.load(&mut []).map_err(|errno| match errno {
            Errno::EPERM => anyhow!(REFUSED),
            _ => anyhow!("the kernel does not accept the hook `{name}` ({errno}):\n{}", complaint(&tracer)),
        })
    }
}

fn complaint(tracer: &Tracer<'_>) -> String {
    let mut log: Vec<u8> = vec![0; LOG_BYTES];
    let _ = tracer.load(&mut log);
    let log: String = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into_owned();
    let lines: Vec<&str> = log.lines().collect();
    lines[lines.len().saturating_sub(LOG_LINES)..].join("\n")
}
