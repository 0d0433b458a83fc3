//! A stand-in for libcuda. Work is done before its call returns, so there is nothing to wait for.

mod sharing;

use std::{
    cell::RefCell,
    ffi::{CStr, c_char, c_void},
    slice,
};

use crate::{
    call::exports,
    device::{self, Address},
    error::{Error, Result, require},
    script::Script,
    work::Work,
};

const NOT_INITIALIZED: Error = Error::Status(3);
const NO_DEVICE: Error = Error::Status(100);
const INVALID_DEVICE: Error = Error::Status(101);
const NOT_FOUND: Error = Error::Status(500);

/// A device's place in the script, plus one.
type Context = usize;

unsafe extern "C" {
    fn standins_find_kernel(name: *const c_char) -> *const c_void;
    fn standins_run_kernel(kernel: *const c_void, job: *const c_void, errs: i32);
}

struct Kernel {
    name: String,
    code: *const c_void,
}

fn visible() -> Result<Vec<usize>> {
    device::lock().visible.clone().ok_or(NOT_INITIALIZED)
}

fn device_at(ordinal: i32) -> Result<usize> {
    visible()?.get(ordinal as usize).copied().ok_or(INVALID_DEVICE)
}

fn uuid_bytes(uuid: &str) -> [u8; 16] {
    u128::from_str_radix(&uuid[4..].replace('-', ""), 16).expect("a UUID").to_be_bytes()
}

/// Most recorded work is done there and then, and a graph has only the time that it took. Ticks are
/// counted, so those wait for a replay.
#[derive(Clone, Default)]
struct Graph {
    nanoseconds: u64,
    ticks: Vec<(&'static Kernel, Address)>,
}

thread_local! {
    static RECORDING: RefCell<Option<Graph>> = RefCell::default();
}

fn launch(kernel: &Kernel, job: *const c_void) -> Result {
    let work = Work::on_gpu("kernel", 0).fact("name", &kernel.name).start()?;
    let _only_user = device::lock();
    // SAFETY: the caller gives the kernel's own job, which keeps to memory that it allocated.
    unsafe { standins_run_kernel(kernel.code, job, work.errs().into()) };
    Ok(())
}

exports! {
    fn cuInit(_flags: u32) {
        let visible = device::visible(&Script::load());
        require(!visible.is_empty(), NO_DEVICE)?;
        device::lock().visible.get_or_insert(visible);
    }
    fn cuDeviceGetCount(count: &mut i32) {
        *count = visible()?.len() as i32;
    }
    fn cuDeviceGet(device: &mut i32, ordinal: i32) {
        *device = device_at(ordinal).map(|_| ordinal)?;
    }
    fn cuDeviceGetUuid_v2(uuid: &mut [u8; 16], ordinal: i32) {
        *uuid = uuid_bytes(&device::described(&Script::load(), device_at(ordinal)?)?.uuid);
    }
    fn cuDeviceGetUuid(uuid: &mut [u8; 16], ordinal: i32) {
        // The older call names a slice's whole GPU.
        let script = Script::load();
        let so_far = script.devices().take(device_at(ordinal)? + 1);
        let whole = so_far.filter(|gpu| gpu.uuid.starts_with("GPU")).last();
        *uuid = uuid_bytes(&whole.ok_or(INVALID_DEVICE)?.uuid);
    }
    fn cuDeviceGetAttribute(value: &mut i32, attribute: i32, ordinal: i32) {
        let (major, minor) = device::described(&Script::load(), device_at(ordinal)?)?.compute_capability;
        // Two SMs of one warp each, and memory of its own.
        let values = [(16, 2), (39, 32), (18, 0), (75, major), (76, minor)];
        *value = values.into_iter().find(|it| it.0 == attribute).ok_or(Error::Invalid)?.1;
    }
    fn cuDeviceCanAccessPeer(can: &mut i32, ordinal: i32, peer: i32) {
        *can = (device_at(ordinal)? != device_at(peer)? && !Script::load().lacks_peer_links).into();
    }
    fn cuDevicePrimaryCtxRetain(context: &mut Context, ordinal: i32) {
        let device = device_at(ordinal)?;
        device::lock().open_context(device)?;
        *context = device + 1;
    }
    fn cuCtxSetCurrent(context: Context) {
        device::lock().current = context.checked_sub(1);
    }
    fn cuCtxEnablePeerAccess(peer: Context, _flags: u32) {
        const ALREADY_ENABLED: Error = Error::Status(704);
        require(!Script::load().lacks_peer_links, Error::Status(217))?;
        let mut state = device::lock();
        let link = (state.device()?, peer - 1);
        require(state.links.insert(link), ALREADY_ENABLED)?;
    }
    fn cuCtxSynchronize() {
        device::lock().device()?;
    }

    fn cuStreamSynchronize(_stream: usize) {}

    fn cuMemGetInfo_v2(free: &mut u64, total: &mut u64) {
        (*free, *total) = device::room(&Script::load(), device::lock().device()?)?;
    }
    fn cuMemAlloc_v2(address: &mut Address, bytes: u64) {
        let mut state = device::lock();
        let device = state.device()?;
        *address = state.allocate(Some(device), bytes)?;
    }
    fn cuMemFree_v2(address: Address) {
        device::lock().free(address)?;
    }
    fn cuMemHostAlloc(address: &mut Address, bytes: u64, _flags: u32) {
        *address = device::lock().allocate(None, bytes)?;
    }
    fn cuMemFreeHost(address: Address) {
        device::lock().free(address)?;
    }
    fn cuMemsetD8Async(address: Address, value: u8, bytes: usize, _stream: usize) {
        device::lock().memory(address, bytes)?.fill(value);
    }
    fn cuMemcpyDtoH_v2(to: *mut u8, from: Address, bytes: usize) {
        // SAFETY: the caller has room for what it asks for.
        let to = unsafe { slice::from_raw_parts_mut(to, bytes) };
        to.copy_from_slice(device::lock().memory(from, bytes)?);
    }
    fn cuMemcpyHtoD_v2(to: Address, from: *const u8, bytes: usize) {
        // SAFETY: the caller has as many bytes as it says.
        let from = unsafe { slice::from_raw_parts(from, bytes) };
        device::lock().memory(to, bytes)?.copy_from_slice(from);
    }
    fn cuMemcpyAsync(to: Address, from: Address, bytes: usize, _stream: usize) {
        copy(to, from, bytes)?;
    }

    fn cuEventCreate(event: &mut *mut u64, _flags: u32) {
        *event = Box::into_raw(Box::new(0));
    }
    fn cuEventRecord(event: &mut u64, _stream: usize) {
        *event = device::lock().nanoseconds;
    }
    fn cuEventSynchronize(_event: &u64) {}
    fn cuEventElapsedTime(milliseconds: &mut f32, start: &u64, end: &u64) {
        *milliseconds = (end.saturating_sub(*start) as f64 / 1e6) as f32;
    }

    fn cuStreamBeginCapture_v2(_stream: usize, _mode: i32) {
        RECORDING.set(Some(Graph { nanoseconds: device::lock().nanoseconds, ticks: Vec::new() }));
    }
    fn cuStreamEndCapture(_stream: usize, graph: &mut *mut Graph) {
        let mut recorded = RECORDING.take().ok_or(Error::Invalid)?;
        recorded.nanoseconds = device::lock().nanoseconds - recorded.nanoseconds;
        *graph = Box::into_raw(recorded.into());
    }
    fn cuGraphInstantiateWithFlags(executable: &mut *mut Graph, graph: &Graph, _flags: u64) {
        *executable = Box::into_raw(graph.clone().into());
    }
    fn cuGraphLaunch(executable: &Graph, _stream: usize) {
        device::lock().nanoseconds += executable.nanoseconds;
        for (kernel, counter) in &executable.ticks {
            launch(kernel, std::ptr::from_ref(counter).cast())?;
        }
    }
    fn cuGraphExecDestroy(_executable: Box<Graph>) {}
    fn cuGraphDestroy(_graph: Box<Graph>) {}

    fn cuModuleLoadData(module: &mut *const c_char, ptx: *const c_char) {
        device::lock().device()?;
        *module = ptx;
    }
    fn cuModuleGetFunction(kernel: &mut *mut Kernel, ptx: *const c_char, name: *const c_char) {
        // SAFETY: both are C strings, and the self-tests keep their PTX for good.
        let (code, [ptx, name]) = unsafe {
            (standins_find_kernel(name), [ptx, name].map(|text| CStr::from_ptr(text).to_string_lossy()))
        };
        require(!code.is_null() && ptx.contains(&format!(".entry {name}(")), NOT_FOUND)?;
        *kernel = Box::into_raw(Box::new(Kernel { name: name.into(), code }));
    }
    fn cuLaunchKernel(
        kernel: &'static Kernel,
        grid_x: u32, grid_y: u32, grid_z: u32,
        block_x: u32, block_y: u32, block_z: u32,
        _shared_bytes: u32, _stream: usize, job: &*const c_void, _extra: usize,
    ) {
        let threads = block_x * block_y * block_z;
        require(grid_x.min(grid_y).min(grid_z) > 0 && (1..=1024).contains(&threads), Error::Invalid)?;
        RECORDING.with_borrow_mut(|graph| match graph.as_mut().filter(|_| kernel.name == "tick") {
            Some(graph) => {
                // SAFETY: a tick's job is one address.
                graph.ticks.push((kernel, unsafe { *job.cast() }));
                Ok(())
            }
            None => launch(kernel, *job),
        })?;
    }
}

fn copy(to: Address, from: Address, bytes: usize) -> Result {
    let owner = |address| device::lock().block(address, bytes).map(|block| block.device);
    let route = match (owner(from)?, owner(to)?) {
        (None, _) => "to-gpu",
        (_, None) => "to-host",
        (source, target) if source == target => "memory",
        _ => "peer",
    };
    let work = Work::on_gpu("copy", bytes).fact("route", route).fact("mib", bytes >> 20).start()?;
    let mut state = device::lock();
    let source = state.memory(from, bytes)?.as_ptr();
    let target = state.memory(to, bytes)?;
    // SAFETY: both ranges lie in live blocks, and CUDA's callers keep them apart.
    unsafe { source.copy_to(target.as_mut_ptr(), bytes) };
    target[bytes / 2] ^= u8::from(work.errs());
    Ok(())
}
