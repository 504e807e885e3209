//! Modules and launches.

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_int, c_uint};
use std::sync::Arc;

use super::{Out, locked, output, status, write_text};
use crate::driver::{self, Driver, Handle, Module, current, unknown};
use crate::fault::{Code, Result, fault};
use crate::machine::{Function, Launch};
use crate::ptx;
use crate::streams::Work;

const JIT_ERROR_LOG: c_int = 5;
const JIT_ERROR_LOG_BYTES: c_int = 6;
const LAUNCH_BUFFER_POINTER: usize = 1;
const LAUNCH_BUFFER_SIZE: usize = 2;

fn load(driver: &mut Driver, text: &str) -> Result<Handle> {
    let device = current()?;
    if !driver.programs.contains_key(text) {
        let text = Arc::from(text);
        let program = ptx::parse(&text)?;
        driver.programs.insert(text, Arc::new(program));
    }
    let (program, mut globals) = (driver.programs[text].clone(), Vec::new());
    for contents in &program.globals {
        let address = driver.alloc(Some(device), contents.len())?;
        let user = driver.user(device);
        driver.memory.bytes(address, contents.len(), user)?.copy_from_slice(contents);
        globals.push(address);
    }
    let handle = driver.new_handle();
    driver.modules.insert(handle, Module { device, program, globals, functions: HashMap::new() });
    Ok(handle)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadDataEx(
    module: Out<'_, Handle>,
    image: *const c_char,
    options: c_uint,
    keys: *const c_int,
    values: *const usize,
) -> c_int {
    // SAFETY: PTX is a string.
    let text = unsafe { CStr::from_ptr(image) }.to_string_lossy();
    let loaded = driver::with(|driver| load(driver, &text));
    if let Err(fault) = &loaded
        && fault.code == Code::InvalidPtx
    {
        // SAFETY: both arrays have `options` entries.
        let pairs = (0..options as usize).map(|i| unsafe { (*keys.add(i), *values.add(i)) });
        let value =
            |wanted| pairs.clone().find(|&(key, _)| key == wanted).map_or(0, |(_, value)| value);
        let (log, room) = (value(JIT_ERROR_LOG) as *mut c_char, value(JIT_ERROR_LOG_BYTES));
        // SAFETY: the caller's log is as long as it says.
        unsafe { write_text(log, room, &fault.message) };
    }
    status(|| output(module, loaded?))
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: Handle) -> c_int {
    locked(|driver| {
        let module = driver.modules.remove(&module).ok_or_else(|| unknown("module"))?;
        for function in module.functions.values() {
            driver.functions.remove(function);
        }
        module.globals.into_iter().try_for_each(|address| driver.memory.free(address))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(
    function: Out<'_, Handle>,
    module: Handle,
    name: *const c_char,
) -> c_int {
    // SAFETY: the name is a string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    locked(|driver| {
        let fresh = driver.new_handle();
        let module = driver.modules.get_mut(&module).ok_or_else(|| unknown("module"))?;
        let entry = module.program.entries.iter().find(|entry| entry.name == name);
        let entry = entry.ok_or_else(|| fault!(NotFound, "named symbol not found"))?;
        let handle = *module.functions.entry(name.into_owned()).or_insert(fresh);
        let new = || (module.device, Arc::new(Function::new(entry.clone(), &module.globals)));
        driver.functions.entry(handle).or_insert_with(new);
        output(function, handle)
    })
}

/// The packed arguments of a launch.
///
/// # Safety
/// `extra` is null, or pairs of key and value that end in a 0, as `cuLaunchKernel` describes.
unsafe fn arguments(mut extra: *const usize) -> Vec<u8> {
    let (mut buffer, mut len) = (None, 0);
    // SAFETY: the reads stop at the list's end, and its buffer is as long as its size says.
    unsafe {
        while !extra.is_null() && *extra != 0 {
            match (*extra, *extra.add(1)) {
                (LAUNCH_BUFFER_POINTER, address) => buffer = Some(address as *const u8),
                (LAUNCH_BUFFER_SIZE, address) => len = *(address as *const usize),
                _ => {}
            }
            extra = extra.add(2);
        }
        buffer.map_or(Vec::new(), |buffer| std::slice::from_raw_parts(buffer, len).to_vec())
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: Handle,
    blocks_x: c_uint,
    blocks_y: c_uint,
    blocks_z: c_uint,
    threads_x: c_uint,
    threads_y: c_uint,
    threads_z: c_uint,
    shared_bytes: c_uint,
    stream: Handle,
    pointers: *const usize,
    extra: *const usize,
) -> c_int {
    locked(|driver| {
        if !pointers.is_null() {
            return Err(fault!(
                InvalidValue,
                "the stand-in takes arguments packed in `extra` only"
            ));
        }
        let device = current()?;
        let function = driver.functions.get(&function).filter(|(home, _)| *home == device);
        let launch = Launch {
            function: function.ok_or_else(|| unknown("function"))?.1.clone(),
            blocks: [blocks_x, blocks_y, blocks_z],
            threads: [threads_x, threads_y, threads_z],
            shared_bytes: shared_bytes as usize,
            // SAFETY: the caller's `extra` is as the driver API describes.
            params: unsafe { arguments(extra) },
        };
        launch.check()?;
        driver.queue(stream, Work::Launch(launch))
    })
}
