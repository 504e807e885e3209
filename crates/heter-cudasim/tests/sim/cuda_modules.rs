//! The committed PTX, all of it, under whichever driver runs the tests.

use heter_device::Device;
use heter_kernels::{MODULES, RULES};

#[test]
fn every_kernel_loads() {
    let device = Device::open(0).unwrap();
    for module in MODULES.iter().chain(RULES) {
        let loaded =
            device.load(module.ptx).unwrap_or_else(|error| panic!("{}: {error}", module.name));
        let kernels: Vec<_> = module.entries().map(|entry| loaded.kernel(entry).unwrap()).collect();
        assert!(!kernels.is_empty(), "{} has no kernel", module.name);
    }
}
