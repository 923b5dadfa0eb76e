//! Maps. To the loader a map is a struct of this shape, whose array lengths are its parameters.

use core::{arch::asm, cell::UnsafeCell, ffi::c_void, ptr};

use aya_ebpf::{
    bindings::{BPF_ANY, BPF_F_NO_PREALLOC, BPF_LOCAL_STORAGE_GET_F_CREATE, BPF_NOEXIST, bpf_map_type::*},
    helpers::generated as bpf,
};

use super::Task;

#[repr(C)]
pub struct Map<K, V, const TYPE: usize, const ENTRIES: usize, const FLAGS: usize> {
    r#type: *const [i32; TYPE],
    key: *const K,
    value: *const V,
    max_entries: *const [i32; ENTRIES],
    map_flags: *const [i32; FLAGS],
}

// SAFETY: the pointers are never followed.
unsafe impl<K, V, const T: usize, const N: usize, const F: usize> Sync for Map<K, V, T, N, F> {}

/// A hash table that refuses an entry when it is full.
pub type Table<K, V, const N: usize> = Map<K, V, { BPF_MAP_TYPE_HASH as usize }, N, { BPF_F_NO_PREALLOC as usize }>;
type Lru<K, V, const N: usize> = Map<K, V, { BPF_MAP_TYPE_LRU_HASH as usize }, N, 0>;
pub type Array<V, const N: usize> = Map<u32, V, { BPF_MAP_TYPE_ARRAY as usize }, N, 0>;
/// A value for each thread, freed with it.
pub type Local<V> = Map<i32, V, { BPF_MAP_TYPE_TASK_STORAGE as usize }, 0, { BPF_F_NO_PREALLOC as usize }>;

impl<K, V, const T: usize, const N: usize, const F: usize> Map<K, V, T, N, F> {
    pub const fn new() -> Self {
        let null: *const i32 = ptr::null();
        Self {
            r#type: null.cast(),
            key: null.cast(),
            value: null.cast(),
            max_entries: null.cast(),
            map_flags: null.cast(),
        }
    }

    #[inline(always)]
    fn raw(&self) -> *mut c_void {
        ptr::from_ref(self).cast_mut().cast()
    }

    /// Other CPUs may be using the value too.
    #[inline(always)]
    pub fn get(&self, key: &K) -> Option<&'static mut V> {
        // SAFETY: see the parent module.
        unsafe { bpf::bpf_map_lookup_elem(self.raw(), ptr::from_ref(key).cast()).cast::<V>().as_mut() }
    }

    /// False if there was no room.
    #[inline(always)]
    pub fn insert(&self, key: &K, value: &V) -> bool {
        self.update(key, value, BPF_ANY)
    }

    /// Leaves an entry that another CPU has just made.
    #[inline(always)]
    pub fn insert_new(&self, key: &K, value: &V) -> bool {
        self.update(key, value, BPF_NOEXIST)
    }

    #[inline(always)]
    fn update(&self, key: &K, value: &V, flags: u32) -> bool {
        let (key, value): (*const K, *const V) = (key, value);
        // SAFETY: see the parent module.
        unsafe { bpf::bpf_map_update_elem(self.raw(), key.cast(), value.cast(), flags.into()) as i32 == 0 }
    }

    #[inline(always)]
    pub fn remove(&self, key: &K) {
        self.take(key);
    }

    /// Removes an entry. Of several that try at once, only one gets true.
    #[inline(always)]
    pub fn take(&self, key: &K) -> bool {
        // SAFETY: see the parent module.
        unsafe { bpf::bpf_map_delete_elem(self.raw(), ptr::from_ref(key).cast()) as i32 == 0 }
    }
}

/// A hash table that makes room by dropping an old entry. Such a table has all its memory from the start, so this is a
/// map of one map, where the daemon keeps a small table while there is no sandbox.
#[repr(C)]
pub struct Cache<K, V, const N: usize> {
    r#type: *const [i32; BPF_MAP_TYPE_ARRAY_OF_MAPS as usize],
    key: *const u32,
    value: *const u32,
    max_entries: *const [i32; 1],
    values: [*const Lru<K, V, N>; 0],
}

// SAFETY: the pointers are never followed.
unsafe impl<K, V, const N: usize> Sync for Cache<K, V, N> {}

impl<K, V, const N: usize> Cache<K, V, N> {
    pub const fn new() -> Self {
        Self { r#type: ptr::null(), key: ptr::null(), value: ptr::null(), max_entries: ptr::null(), values: [] }
    }

    #[inline(always)]
    fn table(&self) -> Option<&Lru<K, V, N>> {
        let (map, first) = (ptr::from_ref(self).cast_mut(), ptr::from_ref(&0_u32));
        // SAFETY: see the parent module.
        unsafe { bpf::bpf_map_lookup_elem(map.cast(), first.cast()).cast::<Lru<K, V, N>>().as_ref() }
    }

    #[inline(always)]
    pub fn get(&self, key: &K) -> Option<&'static mut V> {
        self.table()?.get(key)
    }

    #[inline(always)]
    pub fn insert(&self, key: &K, value: &V) -> bool {
        self.table().is_some_and(|table| table.insert(key, value))
    }

    #[inline(always)]
    pub fn insert_new(&self, key: &K, value: &V) -> bool {
        self.table().is_some_and(|table| table.insert_new(key, value))
    }

    #[inline(always)]
    pub fn remove(&self, key: &K) {
        self.table().inspect(|table| table.remove(key));
    }
}

impl<V> Local<V> {
    /// A new value is zero.
    #[inline(always)]
    pub fn of(&self, task: Task, create: bool) -> Option<&'static mut V> {
        let task = task.0.0.cast_mut().cast();
        let flags: u64 = if create { BPF_LOCAL_STORAGE_GET_F_CREATE.into() } else { 0 };
        // SAFETY: see the parent module.
        unsafe { bpf::bpf_task_storage_get(self.raw(), task, ptr::null_mut(), flags).cast::<V>().as_mut() }
    }
}

/// Adds atomically, and returns the old value. The target has no atomic types that can.
#[inline(always)]
pub fn add(counter: *mut u64, amount: i64) -> u64 {
    let mut value: u64 = amount.cast_unsigned();
    // SAFETY: see the parent module.
    unsafe {
        asm!("{0} = atomic_fetch_add((u64 *)({1} + 0), {0})", inout(reg) value, in(reg) counter, options(nostack))
    };
    value
}

#[repr(transparent)]
pub struct Counter(UnsafeCell<u64>);

// SAFETY: it changes only atomically.
unsafe impl Sync for Counter {}

impl Counter {
    pub const fn new() -> Self {
        Self(UnsafeCell::new(0))
    }

    #[inline(always)]
    pub fn get(&self) -> u64 {
        // SAFETY: the cell is ours.
        unsafe { self.0.get().read_volatile() }
    }

    #[inline(always)]
    pub fn add(&self, amount: i64) -> u64 {
        add(self.0.get(), amount)
    }
}
