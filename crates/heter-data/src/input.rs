//! Finding the inputs and opening their bytes.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use walkdir::WalkDir;

use crate::spool::Spool;
use crate::{Error, name};

/// A file or a stream, readable from its start any number of times.
pub(crate) struct Input {
    pub(crate) name: PathBuf,
    spool: Option<Arc<Spool>>,
}

impl Input {
    fn stream(name: &Path, stream: impl Read + Send + 'static) -> Self {
        Self { name: name.into(), spool: Some(Arc::new(Spool::new(stream))) }
    }

    pub(crate) fn open(&self) -> Result<Box<dyn Read + Send>, Error> {
        Ok(match &self.spool {
            Some(spool) => Box::new(spool.replay()),
            None => Box::new(File::open(&self.name).map_err(|e| Error::io(&self.name, e))?),
        })
    }

    /// The input as a file with a position of its own. A stream is copied to its end for that.
    #[cfg(feature = "parquet")]
    pub(crate) fn open_seekable(&self) -> Result<File, Error> {
        let copy = |spool: &Arc<Spool>| {
            let mut file = tempfile::tempfile()?;
            io::copy(&mut spool.replay(), &mut file).map(|_| file)
        };
        let file = self.spool.as_ref().map_or_else(|| File::open(&self.name), copy);
        file.map_err(|e| Error::io(&self.name, e))
    }

    /// Declares that what has not been read yet will be read only once.
    pub(crate) fn stop_spooling(&self) {
        if let Some(spool) = &self.spool {
            spool.stop();
        }
    }
}

/// The inputs that `paths` stand for, in order. `-` is standard input.
pub(crate) fn list(paths: &[PathBuf]) -> Result<Vec<Input>, Error> {
    if paths.iter().filter(|path| path.as_os_str() == "-").count() > 1 {
        return Err(Error::option("standard input ('-') can be named only once"));
    }
    let mut inputs = Vec::new();
    for path in paths {
        if path.as_os_str() == "-" {
            inputs.push(Input::stream(Path::new("standard input"), io::stdin()));
            continue;
        }
        let kind = fs::metadata(path).map_err(|e| Error::io(path, e))?.file_type();
        if kind.is_dir() {
            let before = inputs.len();
            walk(path, &mut inputs)?;
            if inputs.len() == before {
                return Err(Error::empty(path, "the folder has no data files"));
            }
        } else if kind.is_file() {
            inputs.push(Input { name: path.clone(), spool: None });
        } else {
            inputs.push(Input::stream(path, File::open(path).map_err(|e| Error::io(path, e))?));
        }
    }
    Ok(inputs)
}

fn walk(folder: &Path, inputs: &mut Vec<Input>) -> Result<(), Error> {
    let entries = (WalkDir::new(folder).follow_links(true).min_depth(1))
        .sort_by_key(|entry| name::natural(&entry.file_name().to_string_lossy()));
    let is_wanted = |path: &Path| {
        path == folder || is_data(&path.file_name().unwrap_or_default().to_string_lossy())
    };
    for entry in entries.into_iter().filter_entry(|entry| is_wanted(entry.path())) {
        match entry {
            Ok(entry) if entry.file_type().is_file() => {
                inputs.push(Input { name: entry.into_path(), spool: None });
            }
            // A link back to a folder above holds nothing new, and an editor's lock leads nowhere.
            Err(error) if error.loop_ancestor().is_none() && error.path().is_none_or(is_wanted) => {
                let path = error.path().unwrap_or(folder).to_owned();
                return Err(Error::io(&path, error.into()));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Whether a folder's entry is more than what systems, editors and publishers leave beside data.
fn is_data(name: &str) -> bool {
    const STARTS: [&str; 6] = [".", "_", "~", "readme", "license", "licence"];
    const ENDS: [&str; 5] = ["~", ".md", ".crc", "thumbs.db", "desktop.ini"];
    let name = name.to_lowercase();
    !STARTS.iter().any(|start| name.starts_with(start))
        && !ENDS.iter().any(|end| name.ends_with(end))
}
