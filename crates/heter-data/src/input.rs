//! Finding the inputs and opening their bytes.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use walkdir::WalkDir;

use crate::spool::Spool;
use crate::warnings::Warnings;
use crate::{Error, Options, decode, name};

/// A file or a stream, readable from its start any number of times.
pub(crate) struct Input {
    pub(crate) name: PathBuf,
    pub(crate) partitions: Vec<Partition>,
    origin: Origin,
}

enum Origin {
    /// With its state when it was listed.
    File(Metadata),
    Stream(Arc<Spool>),
}

/// A folder above an input that is named like `site=shop`, as Hive, Spark and pandas do.
#[derive(Clone, PartialEq)]
pub(crate) struct Partition {
    pub(crate) name: String,
    pub(crate) value: String,
    /// Whether it is part of the data, rather than of the way to it.
    pub(crate) is_column: bool,
}

impl Partition {
    fn parse(folder: &Path, is_column: bool) -> Option<Self> {
        let (name, value) = folder.file_name()?.to_str()?.split_once('=')?;
        let value = if value == "__HIVE_DEFAULT_PARTITION__" { "" } else { value };
        let [name, value] = [name, value].map(|text| {
            let mut text = percent_decode_str(text).collect();
            decode::normalize(&mut text);
            String::from_utf8_lossy(&text).into_owned()
        });
        (!name.is_empty()).then_some(Self { name, value, is_column })
    }

    pub(crate) fn is_named(&self, name: &str) -> bool {
        name::fold(name) == name::fold(&self.name)
    }
}

impl Input {
    fn stream(name: &Path, stream: impl Read + Send + 'static) -> Self {
        let origin = Origin::Stream(Arc::new(Spool::new(stream)));
        Self { name: name.into(), partitions: Vec::new(), origin }
    }

    /// A file that lies `depth` levels below the path that was named.
    fn file(name: PathBuf, depth: usize) -> Result<Self, Error> {
        let listed = fs::metadata(&name).map_err(|e| Error::io(&name, e))?;
        let folders = name.ancestors().enumerate().skip(1);
        let mut partitions: Vec<_> =
            folders.filter_map(|(up, folder)| Partition::parse(folder, up < depth)).collect();
        partitions.reverse();
        Ok(Self { name, partitions, origin: Origin::File(listed) })
    }

    pub(crate) fn is_stream(&self) -> bool {
        matches!(self.origin, Origin::Stream(_))
    }

    /// The bytes that the input had when it was listed, so that every pass reads the same.
    pub(crate) fn open(&self, warnings: &Warnings) -> Result<Box<dyn Read + Send>, Error> {
        let listed = match &self.origin {
            Origin::Stream(spool) => return Ok(Box::new(spool.replay())),
            Origin::File(listed) => listed,
        };
        let failed = |e| Error::io(&self.name, e);
        let file = File::open(&self.name).map_err(failed)?;
        let now = file.metadata().map_err(failed)?;
        if is_same_file(&now, listed) && now.len() > listed.len() {
            warnings.add(self.name.display(), "the file has grown; what was added is left out");
            return Ok(Box::new(file.take(listed.len())));
        }
        let state = |file: &Metadata| (file.len(), file.modified().ok());
        if !is_same_file(&now, listed) || state(&now) != state(listed) {
            let problem = "the file has been replaced or rewritten since it was first opened";
            return Err(failed(io::Error::other(problem)));
        }
        Ok(Box::new(file))
    }

    /// Declares that what has not been read yet will be read only once.
    pub(crate) fn stop_spooling(&self) {
        if let Origin::Stream(spool) = &self.origin {
            spool.stop();
        }
    }
}

#[cfg(unix)]
fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
    std::os::unix::fs::MetadataExt::ino(a) == std::os::unix::fs::MetadataExt::ino(b)
}

#[cfg(not(unix))]
fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
    a.created().ok() == b.created().ok()
}

/// The inputs that `paths` stand for, in order. `-` is standard input.
pub(crate) fn list(paths: &[PathBuf], options: &Options) -> Result<Vec<Input>, Error> {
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
            walk(path, &mut inputs, &options.warnings)?;
            if inputs.len() == before {
                return Err(Error::empty(path, "the folder has no data files"));
            }
        } else if kind.is_file() {
            inputs.push(Input::file(path.clone(), 0)?);
        } else {
            inputs.push(Input::stream(path, File::open(path).map_err(|e| Error::io(path, e))?));
        }
    }
    exclude(&mut inputs, options)?;
    // Where a shell has listed the files, a partition is known by its differing among them.
    let first = inputs.first().map(|input| input.partitions.clone()).unwrap_or_default();
    let differs = |p: &&Partition| first.iter().any(|f| f.name == p.name && f.value != p.value);
    let all = inputs.iter().flat_map(|input| &input.partitions);
    let differing: HashSet<_> = all.filter(differs).map(|p| p.name.clone()).collect();
    for partition in inputs.iter_mut().flat_map(|input| &mut input.partitions) {
        partition.is_column |= differing.contains(&partition.name);
    }
    Ok(inputs)
}

/// Removes the files that are held back for testing, unless there are no others.
fn exclude(inputs: &mut Vec<Input>, options: &Options) -> Result<(), Error> {
    let mut held = Vec::new();
    for path in &options.exclude {
        if path.is_dir() {
            walk(path, &mut held, &Warnings::default())?;
        } else if path.is_file() {
            held.push(Input::file(path.clone(), 0)?);
        }
    }
    let real_path = |input: &Input| fs::canonicalize(&input.name).ok();
    let held: HashSet<_> = held.iter().filter_map(real_path).collect();
    let is_held = |input: &Input| real_path(input).is_some_and(|path| held.contains(&path));
    if held.is_empty() {
        return Ok(());
    }
    let (out, kept): (Vec<_>, Vec<_>) = inputs.drain(..).partition(is_held);
    let names: Vec<_> = out.iter().map(|input| input.name.to_string_lossy()).collect();
    let names = name::list(names.iter().map(|name| &**name));
    if kept.is_empty() {
        let problem =
            "the test data is the training data, so the test shows only what is memorised";
        options.warnings.add(names, problem);
    } else if !out.is_empty() {
        options.warnings.add(names, "held back for testing, and so left out of training");
    }
    *inputs = if kept.is_empty() { out } else { kept };
    Ok(())
}

fn walk(folder: &Path, inputs: &mut Vec<Input>, warnings: &Warnings) -> Result<(), Error> {
    let entries = (WalkDir::new(folder).follow_links(true).min_depth(1))
        .sort_by_key(|entry| name::natural(&entry.file_name().to_string_lossy()));
    let is_wanted = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_wanted = path == folder || is_data(&name);
        let is_table = [".csv", ".tsv", ".parquet", ".jsonl"].iter().any(|end| name.ends_with(end));
        if !is_wanted && is_table && !name.starts_with(['.', '~']) {
            warnings.add(path.display(), "passed over for its name; to read it, name it itself");
        }
        is_wanted
    };
    for entry in entries.into_iter().filter_entry(|entry| is_wanted(entry.path())) {
        match entry {
            Ok(entry) if entry.file_type().is_file() => {
                inputs.push(Input::file(entry.path().into(), entry.depth())?);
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
pub(crate) fn is_data(name: &str) -> bool {
    const STARTS: [&str; 6] = [".", "_", "~", "readme", "license", "licence"];
    const ENDS: [&str; 8] =
        ["~", ".md", ".crc", ".pbtxt", ".yaml", ".yml", "thumbs.db", "desktop.ini"];
    const NAMES: [&str; 4] = ["schema.json", "metadata.json", "dataset_info.json", "state.json"];
    let name = name.to_lowercase();
    !STARTS.iter().any(|start| name.starts_with(start))
        && !ENDS.iter().any(|end| name.ends_with(end))
        && !NAMES.contains(&&*name)
}
