//! Running out of memory is an error.

use heter_checkpoint::{ElementType, Error, SaveOptions, StateDict, Tensor};
use heter_comm::Group;

use crate::forks::in_child;
use crate::sample::scratch;

#[test]
fn a_tensor_that_does_not_fit_in_memory_is_an_error() {
    // More than the allocator may hold in reserve.
    const BYTES: usize = 80 << 20;
    let folder = scratch();
    let path = folder.path().join("large.safetensors");
    let tensor = Tensor::from_bytes(ElementType::U8, &[BYTES], vec![0; BYTES]).unwrap();
    let state = StateDict::from_iter([("large", tensor)]);
    heter_checkpoint::save(&state, &path, &SaveOptions::new(), &Group::alone()).unwrap();
    in_child(path, |path| {
        let sizes = std::fs::read_to_string("/proc/self/statm").unwrap();
        let pages: u64 = sizes.split(' ').next().unwrap().parse().unwrap();
        // SAFETY: the only pointer is to a live limit.
        unsafe {
            let bytes = pages * libc::sysconf(libc::_SC_PAGESIZE) as u64 + BYTES as u64 / 2;
            libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes });
        }
        matches!(heter_checkpoint::load(path), Err(Error::OutOfMemory { bytes: BYTES, .. }))
    });
}
