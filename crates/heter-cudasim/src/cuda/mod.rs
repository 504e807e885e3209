//! The part of the CUDA driver API that heter-device uses.
//!
//! Each function asks of its caller what `cuda.h` asks. A result's address is taken as an
//! `Option<&mut T>`, which has the ABI of a pointer.

#![allow(non_snake_case, reason = "the names are the driver's")]

mod device;
mod memory;
mod module;
mod stream;

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::mem::MaybeUninit;

use crate::driver::{self, Driver};
use crate::fault::{Result, fault};

pub(crate) type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

thread_local! {
    static LAST_MESSAGE: RefCell<CString> = RefCell::default();
}

pub(crate) fn output<T>(out: Out<'_, T>, value: T) -> Result<()> {
    out.ok_or_else(|| fault!(InvalidValue, "a null pointer for a result"))?.write(value);
    Ok(())
}

/// Runs the body of a C function, and turns its outcome into a `CUresult`.
pub(crate) fn status(body: impl FnOnce() -> Result<()>) -> c_int {
    let Err(fault) = body() else { return 0 };
    // A destructor may call the driver after this thread's variables are gone.
    let _ =
        LAST_MESSAGE.try_with(|last| last.replace(CString::new(fault.message).unwrap_or_default()));
    fault.code as c_int
}

/// As [`status`], for a body that holds the driver's lock throughout.
pub(crate) fn locked(body: impl FnOnce(&mut Driver) -> Result<()>) -> c_int {
    status(|| driver::with(body))
}

/// The message of this thread's last failure. It is valid until the next one.
pub(crate) fn last_message() -> *const c_char {
    LAST_MESSAGE.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Copies as much of `text` as fits, and a nul.
///
/// # Safety
/// `to` is null or has room for `room` bytes.
unsafe fn write_text(to: *mut c_char, room: usize, text: &str) {
    if to.is_null() || room == 0 {
        return;
    }
    let len = text.len().min(room - 1);
    // SAFETY: `len + 1` bytes fit.
    unsafe {
        to.copy_from(text.as_ptr().cast(), len);
        to.add(len).write(0);
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(_status: c_int, text: Out<'_, *const c_char>) -> c_int {
    status(|| output(text, last_message()))
}
