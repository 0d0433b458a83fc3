//! A process's state on the pretended GPUs: contexts, memory and a clock that only work moves.
//! GPU memory is host memory.

use std::{
    alloc::{self, Layout},
    collections::{BTreeMap, BTreeSet},
    env, ptr,
    sync::{LazyLock, Mutex, MutexGuard},
};

use libloading::Library;

use crate::{
    error::{Error, Result, require},
    own_file::OWN_FILE,
    script::{self, Gpu, Script},
};

pub(crate) type Address = u64;

const CONTEXT_BYTES: u64 = 512 << 20;
const ALIGNMENT: u64 = 512;
const ILLEGAL_ADDRESS: u32 = 700;
const INVALID_CONTEXT: u32 = 201;

/// Devices go by their place in [`Script::devices`].
#[derive(Default)]
pub(crate) struct State {
    /// By CUDA's ordinals. None before `cuInit`.
    pub(crate) visible: Option<Vec<usize>>,
    pub(crate) current: Option<usize>,
    pub(crate) nanoseconds: u64,
    pub(crate) broken: Option<u32>,
    /// Which device has been given access to which.
    pub(crate) links: BTreeSet<(usize, usize)>,
    /// The bytes taken on each device that has a context.
    held: BTreeMap<usize, u64>,
    blocks: BTreeMap<Address, Block>,
}

#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) bytes: u64,
    /// None for pinned host memory.
    pub(crate) device: Option<usize>,
    allocation: usize,
}

/// Each copy of the stand-ins has statics of its own, so all use those of the one that is libcuda.
pub(crate) fn lock() -> MutexGuard<'static, State> {
    static SHARED: LazyLock<&Mutex<State>> = LazyLock::new(|| {
        if OWN_FILE.library == "cuda" {
            return standins_state();
        }
        // SAFETY: under a rig, libcuda is a copy of this very build. It is never unloaded.
        unsafe {
            let driver = Box::leak(Box::new(Library::new("libcuda.so.1").expect("a driver")));
            driver.get::<fn() -> &'static Mutex<State>>(b"standins_state").expect("a stand-in")()
        }
    });
    SHARED.lock().expect("a panic ends the process")
}

#[unsafe(no_mangle)]
fn standins_state() -> &'static Mutex<State> {
    static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
    &STATE
}

/// What `CUDA_VISIBLE_DEVICES` names, up to its first entry that names nothing.
pub(crate) fn visible(script: &Script) -> Vec<usize> {
    let devices: Vec<_> = script.devices().collect();
    let find = |entry: &str| {
        let uuid =
            entry.parse().map_or(Some(entry), |at: usize| Some(&script.gpus.get(at)?.uuid))?;
        let mut named = (0..devices.len()).filter(|&at| devices[at].uuid.starts_with(uuid));
        let at = named.next().filter(|_| !uuid.is_empty() && named.next().is_none())?;
        // A GPU in MIG mode stands for its first slice.
        devices[at].slices.as_ref().map_or(Some(at), |slices| slices.first().map(|_| at + 1))
    };
    let all = || (0..script.gpus.len()).map(|at| format!("{at},")).collect();
    let list = env::var("CUDA_VISIBLE_DEVICES").unwrap_or_else(|_| all());
    let mut found: Vec<_> = list.split(',').map_while(|entry| find(entry.trim())).collect();
    // A process gets one slice at most, and then nothing else.
    if let Some(&slice) = found.iter().find(|&&at| devices[at].uuid.starts_with("MIG")) {
        found = vec![slice];
    }
    found
}

pub(crate) fn described(script: &Script, device: usize) -> Result<&Gpu> {
    script.devices().nth(device).ok_or(Error::Invalid)
}

/// Free and total bytes.
pub(crate) fn room(script: &Script, device: usize) -> Result<(u64, u64)> {
    let gpu = described(script, device)?;
    let used = gpu.all_processes(script).iter().map(|process| process.memory_bytes).sum();
    Ok((gpu.memory_bytes.saturating_sub(used), gpu.memory_bytes))
}

impl State {
    pub(crate) fn usable(&self) -> Result {
        self.broken.map_or(Ok(()), |code| Err(Error::Broken(code)))
    }

    pub(crate) fn device(&self) -> Result<usize> {
        self.current.ok_or(Error::Broken(INVALID_CONTEXT))
    }

    pub(crate) fn open_context(&mut self, device: usize) -> Result {
        if !self.held.contains_key(&device) {
            self.account(device, CONTEXT_BYTES as i64)?;
            let script = Script::load();
            script::record_context(described(&script, device)?, &script);
        }
        Ok(())
    }

    /// Takes memory of the current device that has no address, or gives it back.
    pub(crate) fn reserve(&mut self, bytes: i64) -> Result {
        self.account(self.device()?, bytes)
    }

    pub(crate) fn allocate(&mut self, device: Option<usize>, bytes: u64) -> Result<Address> {
        require(bytes > 0, Error::Invalid)?;
        device.map_or(Ok(()), |device| self.account(device, bytes as i64))?;
        // SAFETY: the size is not zero.
        let allocation = unsafe { alloc::alloc_zeroed(layout(bytes)) }.expose_provenance();
        assert!(allocation != 0, "the host has no room to stand in for {bytes} bytes");
        let address = (allocation as Address).next_multiple_of(ALIGNMENT);
        self.blocks.insert(address, Block { bytes, device, allocation });
        Ok(address)
    }

    pub(crate) fn free(&mut self, address: Address) -> Result {
        let Block { bytes, device, allocation } =
            self.blocks.remove(&address).ok_or(Error::Invalid)?;
        // SAFETY: `allocate` made it with this layout, and it has just left the list.
        unsafe { alloc::dealloc(ptr::with_exposed_provenance_mut(allocation), layout(bytes)) };
        device.map_or(Ok(()), |device| self.account(device, -(bytes as i64)))
    }

    /// The live block that holds these bytes. Reaching outside one breaks the context.
    pub(crate) fn block(&mut self, address: Address, bytes: usize) -> Result<Block> {
        match self.blocks.range(..=address).next_back() {
            Some((start, &block)) if address + bytes as u64 <= start + block.bytes => Ok(block),
            _ => Err(Error::Broken(*self.broken.insert(ILLEGAL_ADDRESS))),
        }
    }

    pub(crate) fn memory(&mut self, address: Address, bytes: usize) -> Result<&mut [u8]> {
        self.block(address, bytes)?;
        let start = ptr::with_exposed_provenance_mut(address as usize);
        // SAFETY: it lies in a live block, and the borrow of the state keeps other uses away.
        Ok(unsafe { std::slice::from_raw_parts_mut(start, bytes) })
    }

    fn account(&mut self, device: usize, change: i64) -> Result {
        let script = Script::load();
        require(change <= room(&script, device)?.0 as i64, Error::NoMemory)?;
        let held = self.held.entry(device).or_default();
        *held = held.saturating_add_signed(change);
        script::hold_memory(&described(&script, device)?.uuid, *held);
        Ok(())
    }
}

/// Aligned by hand, because only loosely aligned memory is zeroed without being touched.
fn layout(bytes: u64) -> Layout {
    Layout::array::<u8>((bytes + ALIGNMENT) as usize).expect("less than a GPU holds")
}

/// A library's handle, which costs `BYTES` of GPU memory while it lives.
pub(crate) struct Handle<const BYTES: i64> {
    device: usize,
}

impl<const BYTES: i64> Handle<BYTES> {
    pub(crate) fn create() -> Result<*mut Self> {
        let mut state = lock();
        state.usable()?;
        state.reserve(BYTES)?;
        Ok(Box::into_raw(Box::new(Self { device: state.device()? })))
    }

    pub(crate) fn destroy(self) -> Result {
        lock().account(self.device, -BYTES)
    }
}
