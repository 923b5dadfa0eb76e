//! What the gate knows of the programs that are running. It hears of no exit, so now and then it looks who is left.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsString,
    sync::Arc,
};

use nix::unistd::Pid;
use syshold_abi::{Class, steps::Driver};
use syshold_sys::{notify, process};

use super::exec::{Attempt, Fingerprint};
use crate::call::ImageId;

/// How many execs there are at least between two sweeps.
const SWEEP_INTERVAL: usize = 512;

/// How an interpreter's opens are to be taken.
pub struct Reader {
    /// `SHELL` or `INTERPRETER`.
    pub class: Class,
    pub main_script: Option<OsString>,
}

#[derive(Clone)]
pub struct Image {
    pub parent: ImageId,
    /// A process that has this is still in the parent image, whatever number it carries.
    pub before: Option<Fingerprint>,
    /// Until the program is seen to have started.
    pub attempt: Option<Arc<Attempt>>,
    pub reader: Option<Arc<Reader>>,
    pub driver: Driver,
}

pub struct Table {
    keeper: u32,
    images: HashMap<ImageId, Image>,
    last: ImageId,
    /// The last sweep found no process for these. One sweep can miss a process whose parent is just exiting.
    missed: HashSet<ImageId>,
    next_sweep: usize,
}

impl Table {
    pub fn new(keeper: u32) -> Self {
        let (images, missed) = Default::default();
        Self { keeper, images, last: ImageId::LAUNCHER, missed, next_sweep: SWEEP_INTERVAL }
    }

    pub fn get(&mut self, id: ImageId) -> Option<&mut Image> {
        self.missed.remove(&id);
        self.images.get_mut(&id)
    }

    /// A process that has hidden from two sweeps is taken for a shell, all of whose opens are judged as code.
    pub fn reader(&mut self, id: ImageId) -> Option<Arc<Reader>> {
        match self.get(id) {
            Some(image) => image.reader.clone(),
            None => (id != ImageId::LAUNCHER).then(|| Arc::new(Reader { class: Class::SHELL, main_script: None })),
        }
    }

    pub fn add(&mut self, image: Image) -> ImageId {
        if self.images.len() >= self.next_sweep {
            self.sweep();
        }
        self.last = ImageId(self.last.0 + 1);
        self.images.insert(self.last, image);
        self.last
    }

    fn sweep(&mut self) {
        let image = |pid: u32| image_of(Pid::from_raw(pid.cast_signed())).ok();
        let mut living: HashSet<_> = process::descendants(self.keeper).into_iter().filter_map(image).collect();
        // An exec can fail, and its process is then back in the image before.
        for mut id in living.clone() {
            while let Some(image) = self.images.get(&id).filter(|image| image.before.is_some()) {
                id = image.parent;
                living.insert(id);
            }
        }
        self.images.retain(|id, _| living.contains(id) || !self.missed.contains(id));
        self.missed = self.images.keys().filter(|id| !living.contains(id)).copied().collect();
        self.next_sweep = self.images.len() + living.len().max(SWEEP_INTERVAL);
    }
}

/// The number that a process carries.
pub fn image_of(thread: Pid) -> nix::Result<ImageId> {
    notify::realtime_limit(thread, None).map(|[soft, hard]| ImageId(hard - soft))
}
