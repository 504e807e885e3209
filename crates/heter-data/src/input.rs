//! Finding the inputs and opening their bytes.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::spool::Spool;
use crate::{Error, name};

/// A file or a stream, readable from its start any number of times.
#[derive(Debug)]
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
            walk(path, &mut Vec::new(), &mut inputs)?;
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

/// `above` holds the folders being walked, so that a link back to one of them ends the descent.
fn walk(folder: &Path, above: &mut Vec<PathBuf>, inputs: &mut Vec<Input>) -> Result<(), Error> {
    let failed = |e| Error::io(folder, e);
    let real = folder.canonicalize().map_err(failed)?;
    if above.contains(&real) {
        return Ok(());
    }
    let entries = fs::read_dir(folder).map_err(failed)?;
    let mut names: Vec<_> =
        entries.map(|entry| Ok(entry?.file_name())).collect::<Result<_, _>>().map_err(failed)?;
    names.retain(|name| is_data(&name.to_string_lossy()));
    names.sort_by_cached_key(|name| name::natural(&name.to_string_lossy()));
    above.push(real);
    for path in names.into_iter().map(|name| folder.join(name)) {
        let kind = fs::metadata(&path).map_err(|e| Error::io(&path, e))?.file_type();
        if kind.is_dir() {
            walk(&path, above, inputs)?;
        } else if kind.is_file() {
            inputs.push(Input { name: path, spool: None });
        }
    }
    above.pop();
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
