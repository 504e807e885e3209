//! With the `cuda` feature these need a driver: a real one, or the stand-in of `cargo xtask sim-test`.

#[cfg(feature = "cuda")]
mod cuda;

use heter_device::{Error, Nvrtc};

#[cfg(not(feature = "cuda"))]
#[test]
fn opening_a_device_names_the_missing_feature() {
    let error = heter_device::Device::open(0).unwrap_err();
    assert_eq!(error, Error::FeatureMissing);
    assert!(error.to_string().contains("--features cuda"));
}

#[test]
fn a_missing_compiler_is_an_error_that_names_the_file() {
    let error = Nvrtc::open("/no/such/libnvrtc.so.12").unwrap_err();
    assert!(matches!(error, Error::NvrtcMissing { .. }));
    assert!(error.to_string().contains("/no/such/libnvrtc.so.12"), "{error}");
}
