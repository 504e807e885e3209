//! Every change that this crate makes to a file system, so that tests can watch or fail each one.

use std::fmt;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::open_file::OpenFile;
use crate::{Error, Result};

/// A change to the file system that is about to be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// A file or folder is created.
    Create,
    /// So many bytes are written.
    Write(usize),
    /// A file or folder is flushed to the device.
    Sync,
    /// A file or folder is renamed.
    Rename,
    /// A file or folder is removed.
    Remove,
}

/// Sees each change first. If it returns an error, that is the change's outcome.
pub type Interceptor = Arc<dyn Fn(Change, &Path) -> io::Result<()> + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Disk(pub(crate) Option<Interceptor>);

impl fmt::Debug for Disk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Disk")
    }
}

impl Disk {
    fn apply<T>(
        &self,
        change: Change,
        path: &Path,
        act: impl FnOnce() -> io::Result<T>,
    ) -> Result<T> {
        let action = match change {
            Change::Create => "create",
            Change::Write(_) => "write",
            Change::Sync => "sync",
            Change::Rename => "rename",
            Change::Remove => "remove",
        };
        let allowed = self.0.as_ref().map_or(Ok(()), |intercept| intercept(change, path));
        allowed.and_then(|()| act()).map_err(Error::io(action, path))
    }

    /// Creates a folder with its parents, each of them durably.
    pub(crate) fn create_folder(&self, path: &Path) -> Result<()> {
        let missing: Vec<_> =
            path.ancestors().take_while(|up| !up.as_os_str().is_empty() && !up.is_dir()).collect();
        self.apply(Change::Create, path, || fs::create_dir_all(path))?;
        missing.into_iter().try_for_each(|created| self.sync_folder(folder_of(created)))
    }

    pub(crate) fn create(&self, path: PathBuf) -> Result<NewFile> {
        let file = self.apply(Change::Create, &path, || File::create_new(&path))?;
        Ok(NewFile { disk: self.clone(), file, path })
    }

    /// Creates a synced file of these bytes.
    pub(crate) fn write(&self, path: PathBuf, bytes: &[u8]) -> Result<()> {
        let file = self.create(path)?;
        file.write_at(bytes, 0)?;
        file.sync()
    }

    pub(crate) fn sync_folder(&self, path: &Path) -> Result<()> {
        self.apply(Change::Sync, path, || File::open(path)?.sync_all())
    }

    pub(crate) fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.apply(Change::Rename, from, || fs::rename(from, to))
    }

    /// Removes a file, or a folder with its contents, unless it is gone already.
    pub(crate) fn remove(&self, path: &Path) -> Result<()> {
        self.apply(Change::Remove, path, || {
            match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                outcome => outcome,
            }
        })
    }

    /// Removes what nothing refers to. A failure costs only space, so it is logged.
    pub(crate) fn discard(&self, path: &Path) {
        if let Err(error) = self.remove(path) {
            tracing::warn!("{error}");
        }
    }
}

/// A file being written.
pub(crate) struct NewFile {
    disk: Disk,
    file: File,
    path: PathBuf,
}

impl NewFile {
    pub(crate) fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        let write = || self.file.write_all_at(bytes, offset);
        self.disk.apply(Change::Write(bytes.len()), &self.path, write)
    }

    /// Has the system start to write what it holds of the file, without waiting for the device.
    ///
    /// It is only a hint: [`sync`](Self::sync) reports any failure.
    #[allow(unsafe_code)]
    pub(crate) fn start_sync(&self) {
        #[cfg(target_os = "linux")]
        // SAFETY: the call takes no pointer, and the descriptor is open while `self` lives.
        unsafe {
            use std::os::fd::AsRawFd;
            libc::sync_file_range(self.file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE);
        }
    }

    /// Dates the finished file back by more than any file system's resolution, so that a write to it
    /// changes its time however soon it comes. Without that only such a prompt write is missed.
    pub(crate) fn backdate(&self) {
        self.file.set_modified(SystemTime::now() - Duration::from_secs(2)).ok();
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.disk.apply(Change::Sync, &self.path, || self.file.sync_all())
    }
}

/// Checks that what another rank may have made is there for this one too, at its size.
pub(crate) fn expect_shared(path: &Path, bytes: Option<u64>) -> Result<()> {
    // Opening it makes a network file system ask its server.
    match OpenFile::open(path.into()) {
        Ok(file) if bytes.is_none_or(|bytes| bytes == file.bytes) => Ok(()),
        _ => Err(malformed!(
            path,
            "this rank does not see what another wrote; all ranks must share the folder"
        )),
    }
}

/// Opens a file at its end, and creates it if need be.
pub(crate) fn open_to_append(path: &Path) -> Result<File> {
    File::options().create(true).append(true).open(path).map_err(Error::io("create", path))
}

/// The folder that holds `path`.
pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The sorted names in a folder; none if there is no such folder.
pub(crate) fn names_in(folder: &Path) -> Result<Vec<String>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    let entries = match fs::read_dir(folder) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(Vec::new()),
        entries => entries.map_err(Error::io("list", folder))?,
    };
    let mut names = Vec::new();
    for entry in entries {
        names.extend(entry.map_err(Error::io("list", folder))?.file_name().into_string());
    }
    names.sort();
    Ok(names)
}

/// 32 hexadecimal digits that no other call gives, in any process.
pub(crate) fn unique_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
