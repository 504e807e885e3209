//! With the `cuda` feature these need a driver: a real one, or the stand-in of `cargo xtask sim-test`.

#[cfg(feature = "cuda")]
mod cuda;

use heter_device::{Error, Nvrtc};

/// What `Device::open` says in a process of its own, whose environment has this `setting`.
fn opening_under(test: &str, (name, value): (&str, &str)) -> Option<String> {
    const CHILD: &str = "HETER_TEST_OPENS";
    if std::env::var_os(CHILD).is_some() {
        println!("{}", heter_device::Device::open(0).unwrap_err());
        return None;
    }
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let output = child.args([test, "--nocapture"]).env(CHILD, "1").env(name, value).output();
    Some(String::from_utf8(output.unwrap().stdout).unwrap())
}

#[test]
fn a_missing_driver_is_an_error_that_names_the_file() {
    let setting = ("HETER_CUDA", "/no/such/libcuda.so.1");
    if let Some(said) = opening_under("a_missing_driver", setting) {
        assert!(said.contains("cannot load the CUDA driver (/no/such/libcuda.so.1"), "{said}");
    }
}

#[cfg(feature = "cuda")]
#[test]
fn any_error_of_the_stand_in_keeps_its_code_and_text() {
    for code in ["46", "803", "811", "9999"] {
        if let Some(said) = opening_under("any_error_of", ("HETER_SIM_INIT_ERROR", code)) {
            let expected = format!("cuInit failed with CUDA error {code}: HETER_SIM_INIT_ERROR");
            assert!(said.contains(&expected), "{said}");
        }
    }
}

#[test]
fn a_missing_compiler_is_an_error_that_names_the_file() {
    let error = Nvrtc::open("/no/such/libnvrtc.so.12").unwrap_err();
    assert!(matches!(error, Error::NvrtcMissing { .. }));
    assert!(error.to_string().contains("/no/such/libnvrtc.so.12"), "{error}");
}
