//! NVIDIA's run-time compiler, loaded only when someone needs it.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;

use libloading::Library;

use crate::{Error, Result};

const NAMES: [&str; 3] = ["libnvrtc.so.12", "libnvrtc.so.13", "libnvrtc.so"];

type Program = *mut c_void;
type Strings = *const *const c_char;

/// The two functions that give a text of a program: its size with the nul, and its bytes.
#[derive(Debug, Clone, Copy)]
struct Text {
    size: unsafe extern "C" fn(Program, *mut usize) -> c_int,
    get: unsafe extern "C" fn(Program, *mut c_char) -> c_int,
}

/// Compiles CUDA source to PTX. It needs neither a GPU nor a driver.
#[derive(Debug, Clone)]
pub struct Nvrtc {
    version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int,
    create: unsafe extern "C" fn(
        *mut Program,
        *const c_char,
        *const c_char,
        c_int,
        Strings,
        Strings,
    ) -> c_int,
    compile: unsafe extern "C" fn(Program, c_int, Strings) -> c_int,
    destroy: unsafe extern "C" fn(*mut Program) -> c_int,
    log: Text,
    ptx: Text,
}

impl Nvrtc {
    /// Loads the file that `HETER_NVRTC` names, or else `libnvrtc` from the library path.
    ///
    /// # Errors
    /// [`Error::NvrtcMissing`], which says how to install it.
    pub fn load() -> Result<Self> {
        if let Some(path) = std::env::var_os("HETER_NVRTC") {
            return Self::open(path);
        }
        let found = NAMES.iter().find_map(|name| Self::open(name).ok());
        let reason = || format!("none of {} is on the library path", NAMES.join(", "));
        found.ok_or_else(|| Error::NvrtcMissing { reason: reason() })
    }

    /// Loads the NVRTC at `path`, for the life of the process.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::bind(path).map_err(|error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            Error::NvrtcMissing { reason: cause.to_string() }
        })
    }

    fn bind(path: &Path) -> Result<Self, libloading::Error> {
        // NVRTC opens its built-ins by name, which fails for a wheel's folder unless they are loaded.
        let siblings = path.parent().and_then(|folder| folder.read_dir().ok());
        for sibling in siblings.into_iter().flatten().flatten() {
            if sibling.file_name().to_string_lossy().starts_with("libnvrtc-builtins.so") {
                keep_loaded(sibling.path().as_os_str())?;
            }
        }
        let library = keep_loaded(path.as_os_str())?;
        // SAFETY: the types are those of `nvrtc.h`, and the library is never unloaded.
        unsafe {
            Ok(Self {
                version: *library.get("nvrtcVersion")?,
                create: *library.get("nvrtcCreateProgram")?,
                compile: *library.get("nvrtcCompileProgram")?,
                destroy: *library.get("nvrtcDestroyProgram")?,
                log: Text {
                    size: *library.get("nvrtcGetProgramLogSize")?,
                    get: *library.get("nvrtcGetProgramLog")?,
                },
                ptx: Text {
                    size: *library.get("nvrtcGetPTXSize")?,
                    get: *library.get("nvrtcGetPTX")?,
                },
            })
        }
    }

    /// Its CUDA version, as major and minor.
    pub fn version(&self) -> (u32, u32) {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: it writes two integers to live variables.
        unsafe { (self.version)(&mut major, &mut minor) };
        (major as u32, minor as u32)
    }

    /// Compiles `source` with options such as `--fmad=false`. `name` stands for the file in
    /// messages, and `headers` holds the name and the text of each file that it may include.
    pub fn compile(
        &self,
        name: &str,
        source: &str,
        headers: &[(&str, &str)],
        options: &[&str],
    ) -> Result<String> {
        let failed = |log: String| Error::Compile { name: name.to_owned(), log };
        let c_string = |text: &str| CString::new(text).map_err(|error| failed(error.to_string()));
        let (name, source) = (c_string(name)?, c_string(source)?);
        let texts = headers.iter().map(|header| header.1);
        let strings =
            options.iter().copied().chain(headers.iter().map(|header| header.0)).chain(texts);
        let strings = strings.map(c_string).collect::<Result<Vec<_>>>()?;
        let pointers: Vec<_> = strings.iter().map(|string| string.as_ptr()).collect();
        let (options, rest) = pointers.split_at(options.len());
        let (names, texts) = rest.split_at(headers.len());
        let (count, names, texts) = (names.len() as c_int, names.as_ptr(), texts.as_ptr());
        let mut program = null_mut();
        // SAFETY: the strings end in nuls and outlive the program, which is destroyed after its last use.
        unsafe {
            let status =
                (self.create)(&mut program, source.as_ptr(), name.as_ptr(), count, texts, names);
            if status != 0 {
                return Err(failed(format!("nvrtcCreateProgram returned {status}")));
            }
            let status = (self.compile)(program, options.len() as c_int, options.as_ptr());
            let ptx = if status == 0 { self.ptx.read(program) } else { None };
            let log = || self.log.read(program).unwrap_or_else(|| format!("status {status}"));
            let result = ptx.ok_or_else(|| failed(log()));
            (self.destroy)(&mut program);
            result
        }
    }
}

impl Text {
    /// # Safety
    /// `program` is live.
    unsafe fn read(self, program: Program) -> Option<String> {
        let mut size = 0;
        // SAFETY: the program is live, and it writes one size to a live variable.
        (unsafe { (self.size)(program, &mut size) } == 0).then_some(())?;
        let mut bytes = vec![0u8; size + 1];
        // SAFETY: the buffer is longer than the size just reported.
        (unsafe { (self.get)(program, bytes.as_mut_ptr().cast()) } == 0).then_some(())?;
        Some(CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy().into_owned())
    }
}

pub(crate) fn keep_loaded(path: &OsStr) -> Result<&'static Library, libloading::Error> {
    // SAFETY: the initialisers of NVIDIA's libraries ask nothing of the process, and their
    // finalisers never run early.
    Ok(Box::leak(Box::new(unsafe { Library::new(path) }?)))
}
