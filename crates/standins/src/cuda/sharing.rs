//! The driver's pool, and memory that processes share. Opening another's memory makes a copy of it.

use std::{fs, process};

use crate::{
    call::exports,
    device::{self, Address},
    script,
    work::Work,
};

const POOL_BYTES: u64 = 96 << 20;

#[repr(C)]
struct IpcHandle([u32; 16]);

fn file(handle: &IpcHandle) -> std::path::PathBuf {
    script::scratch().join(format!("shared-{}", handle.0[0]))
}

exports! {
    fn cuDeviceGetDefaultMemPool(_pool: &mut usize, _device: i32) {}
    fn cuMemPoolSetAttribute(_pool: usize, _attribute: i32, _value: &u64) {}
    fn cuMemPoolGetAttribute(_pool: usize, _attribute: i32, value: &mut u64) {
        *value = POOL_BYTES + Work::new("pool").extra_workspace();
    }
    fn cuMemPoolTrimTo(_pool: usize, _bytes: usize) {}
    fn cuMemAllocAsync(address: &mut Address, bytes: u64, _stream: usize) {
        let mut state = device::lock();
        let device = state.device()?;
        *address = state.allocate(Some(device), bytes)?;
    }
    fn cuMemFreeAsync(address: Address, _stream: usize) {
        device::lock().free(address)?;
    }

    fn cuIpcGetMemHandle(handle: &mut IpcHandle, address: Address) {
        let mut state = device::lock();
        let bytes = state.block(address, 0)?.bytes as usize;
        handle.0[0] = process::id();
        fs::write(file(handle), state.memory(address, bytes)?).expect("the rig's folder");
    }
    fn cuIpcOpenMemHandle_v2(address: &mut Address, handle: IpcHandle, _flags: u32) {
        let mut bytes = fs::read(file(&handle)).expect("a handle of this rig");
        bytes[0] ^= u8::from(Work::on_gpu("shared", 0).start()?.errs());
        let mut state = device::lock();
        let device = state.device()?;
        *address = state.allocate(Some(device), bytes.len() as u64)?;
        state.memory(*address, bytes.len())?.copy_from_slice(&bytes);
    }
    fn cuIpcCloseMemHandle(address: Address) {
        device::lock().free(address)?;
    }
}
