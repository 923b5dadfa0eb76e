//! The hooks' caches, which are most of their memory. They have their full size only while there are sandboxes.

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    panic, thread,
};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{ArrayOfMaps, MapData},
};
use aya_obj::Map;

use super::hooks;

/// Enough for the daemon's own trials of the hooks.
const SMALL: u32 = 256;

pub struct Caches {
    caches: Vec<Cache>,
    /// Linux 6.1 takes a table only if it has types like the one declared.
    types: OwnedFd,
    size: Option<Size>,
}

struct Cache {
    name: String,
    holder: ArrayOfMaps<MapData>,
    /// As the hooks declare it.
    table: Map,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Size {
    Small,
    Full,
}

impl Caches {
    /// Gives each a small table.
    pub fn new(object: &Ebpf) -> Result<Self> {
        let (parsed, types) = hooks::parse()?;
        let declared = parsed.maps.into_iter().filter_map(|(name, map)| Some((name, map.inner()?)));
        let open = |(name, table): (String, Map)| Ok(Cache { holder: hooks::share(object, &name)?, name, table });
        let mut caches = Self { caches: declared.map(open).collect::<Result<_>>()?, types, size: None };
        caches.resize(Size::Small).map(|()| caches)
    }

    /// A change of size empties them, so there must be no sandbox then.
    pub fn resize(&mut self, size: Size) -> Result<()> {
        if self.size.take() != Some(size) {
            let types = self.types.as_fd();
            // Each waits for an RCU grace period, and side by side they share one.
            thread::scope(|scope| {
                let work =
                    Vec::from_iter(self.caches.iter_mut().map(|cache| scope.spawn(move || cache.resize(size, types))));
                work.into_iter().try_for_each(|work| work.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
            })?;
        }
        self.size = Some(size);
        Ok(())
    }
}

impl Cache {
    fn resize(&mut self, size: Size, types: BorrowedFd<'_>) -> Result<()> {
        let (name, mut table) = (&self.name, self.table.clone());
        if size == Size::Small {
            table.set_max_entries(SMALL);
        }
        let made = MapData::create(table, name, Some(types)).and_then(|table| self.holder.set(0, &table, 0));
        made.with_context(|| format!("cannot make the hooks' table `{name}`"))
    }
}
