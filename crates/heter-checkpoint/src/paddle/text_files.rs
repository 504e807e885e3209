//! The files of a saved sparse table: `<folder>/<table id>/part-<server>-<shard>[.gz]`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use super::text_row::{TextFormat, TextRow};
use crate::disk::{Disk, folder_of, names_in, open_to_append};
use crate::scratch::Scratch;
use crate::{Error, Result};

const MAX_LINE_BYTES: u64 = 16 << 20;
const MAX_SHARDS: usize = 100_000;
/// What all shards together hold back before they write.
const BUFFER_BYTES: usize = 32 << 20;

impl TextFormat {
    /// Hands `take` each row of the table at `path`: a folder of `part-*` files, the folder above
    /// it if that holds just one table, or a single file.
    ///
    /// Files may be gzipped. Blank lines are passed over, and a row counts whichever file it is in.
    ///
    /// # Errors
    /// [`Error::Line`] for a bad line, or for one that `take` refuses with [`Error::Invalid`].
    /// [`Error::Damaged`] if the files' numbers or, after the last row, the keys show one to be missing.
    pub fn read(
        &self,
        path: impl AsRef<Path>,
        mut take: impl FnMut(&TextRow) -> Result<()>,
    ) -> Result<()> {
        let (mut row, mut bytes) = (TextRow::default(), Vec::new());
        let (files, mut modulus) = (part_files(path.as_ref())?, Modulus::default());
        let shards = files.iter().filter_map(|&(_, shard)| shard).max().map(|last| last + 1);
        for (path, shard) in files {
            let mut text = open(&path)?;
            for line in 1.. {
                let fault = |reason| Error::Line { path: path.clone(), line, reason };
                bytes.clear();
                let read = text.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes);
                match read.map_err(|error| fault(format!("cannot read: {error}")))? as u64 {
                    0 => break,
                    MAX_LINE_BYTES => return Err(fault("the line does not end".into())),
                    _ => {}
                }
                let text =
                    str::from_utf8(&bytes).map_err(|_| fault("this is not UTF-8 text".into()))?;
                if !text.trim().is_empty() {
                    self.parse(text.trim(), &mut row).map_err(fault)?;
                    shard.into_iter().for_each(|shard| modulus.add(row.key, shard));
                    take(&row).map_err(|error| {
                        if let Error::Invalid(reason) = error { fault(reason) } else { error }
                    })?;
                }
            }
        }
        shards.map_or(Ok(()), |shards| modulus.check(shards, path.as_ref()))
    }

    /// Starts a table of `shards` files in the new folder `path`, which Paddle expects to be named
    /// after the table's id, as in `model/000`. `shards` must be Paddle's `shard_num`.
    ///
    /// # Errors
    /// [`Error::Invalid`] if `path` holds something already, or unless `shards` is 1 to 100,000.
    pub fn create(&self, path: impl AsRef<Path>, shards: usize) -> Result<TextWriter> {
        let path = path.as_ref();
        if !(1..=MAX_SHARDS).contains(&shards) {
            return Err(invalid!("a text table has 1 to {MAX_SHARDS} shards, not {shards}"));
        }
        let staging = Scratch::new(folder_of(path))?;
        if !names_in(path)?.is_empty() {
            return Err(invalid!("{}: not empty; export to a new folder", path.display()));
        }
        Disk::default().create_folder(staging.path())?;
        let buffers = vec![String::new(); shards];
        Ok(TextWriter { format: *self, path: path.into(), staging, buffers })
    }
}

fn open(path: &Path) -> Result<impl BufRead + use<>> {
    let mut file = BufReader::new(File::open(path).map_err(Error::io("open", path))?);
    let is_gzip = file.fill_buf().map_err(Error::io("read", path))?.starts_with(&[0x1f, 0x8b]);
    // The decoder also refuses a `.gz` file that was cut before its first bytes.
    let bytes: Box<dyn Read> = match is_gzip || path.extension() == Some("gz".as_ref()) {
        true => Box::new(MultiGzDecoder::new(file)),
        false => Box::new(file),
    };
    Ok(BufReader::new(
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes),
    ))
}

/// What the keys tell of the number of shards. Paddle puts a key in the file `key mod shards`.
#[derive(Default)]
struct Modulus {
    /// The greatest common divisor of each key less its file's number, which `shards` divides.
    divisor: u64,
    /// The keys that are not their file's number itself.
    keys: u32,
}

impl Modulus {
    fn add(&mut self, key: u64, shard: u64) {
        self.keys = self.keys.saturating_add((key != shard).into());
        self.divisor = num_integer::gcd(self.divisor, key.abs_diff(shard));
    }

    /// Refuses keys that all lie where more than `found` files would have them.
    fn check(&self, found: u64, path: &Path) -> Result<()> {
        let Self { divisor, keys } = *self;
        // Keys that also fit the files found may share a larger divisor by chance, if they are few,
        // or by design, if it is too large for a number of files.
        let fits = divisor.is_multiple_of(found)
            && (divisor > MAX_SHARDS as u64
                || (divisor / found).saturating_pow(keys.saturating_sub(1)) < 1000);
        if divisor <= found || fits {
            return Ok(());
        }
        Err(damaged!(
            path,
            "its keys are spread over {divisor} files (by key mod {divisor}), but those from shard {found} on are missing; if the table is whole, join its files into one and name that"
        ))
    }
}

/// Each file, with its shard if it has a number among others.
fn part_files(path: &Path) -> Result<Vec<(PathBuf, Option<u64>)>> {
    if !path.metadata().map_err(Error::io("open", path))?.is_dir() {
        return Ok(vec![(path.into(), None)]);
    }
    let (parts, others): (Vec<_>, Vec<_>) =
        names_in(path)?.into_iter().partition(|name| name.starts_with("part-"));
    if parts.is_empty() {
        let is_table = |name: &&String| {
            name.len() == 3 && name.parse::<u16>().is_ok() && path.join(name).is_dir()
        };
        return match &others.iter().filter(is_table).collect::<Vec<_>>()[..] {
            [] => Err(malformed!(path, "no part-* files here, nor a table's folder such as 000")),
            [table] => part_files(&path.join(table)),
            tables => {
                Err(malformed!(path, "several tables here; name the folder of one of {tables:?}"))
            }
        };
    }
    // Paddle writes a file even for an empty shard, so a gap in the numbers is a loss.
    let shard =
        |name: &String| name.trim_end_matches(".gz").rsplit('-').next()?.parse::<u64>().ok();
    let mut shards: Vec<_> = parts.iter().filter_map(shard).collect();
    shards.sort_unstable();
    shards.dedup();
    if let Some((missing, _)) = (0..).zip(shards).find(|(expected, found)| expected != found) {
        return Err(damaged!(path, "the file of shard {missing} is missing"));
    }
    Ok(parts.into_iter().map(|name| (path.join(&name), shard(&name))).collect())
}

/// A text table being written. It appears, whole, at [`finish`](Self::finish).
#[derive(Debug)]
pub struct TextWriter {
    format: TextFormat,
    path: PathBuf,
    staging: Scratch,
    buffers: Vec<String>,
}

impl TextWriter {
    /// Adds a row to the file where Paddle looks for its key.
    pub fn write(&mut self, row: &TextRow) -> Result<()> {
        let shard = (row.key % self.buffers.len() as u64) as usize;
        self.format.print(row, &mut self.buffers[shard])?;
        if self.buffers[shard].len() > BUFFER_BYTES / self.buffers.len() {
            self.flush(shard)?;
        }
        Ok(())
    }

    /// Syncs the files and gives their folder its name.
    pub fn finish(mut self) -> Result<()> {
        for shard in 0..self.buffers.len() {
            self.flush(shard)?.sync_all().map_err(Error::io("sync", self.staging.path()))?;
        }
        let disk = Disk::default();
        disk.sync_folder(self.staging.path())?;
        disk.rename(self.staging.path(), &self.path)?;
        disk.sync_folder(folder_of(&self.path))
    }

    /// Opens the file anew each time, since there may be more shards than descriptors.
    fn flush(&mut self, shard: usize) -> Result<File> {
        let path = self.staging.path().join(format!("part-000-{shard:05}"));
        let mut file = open_to_append(&path)?;
        file.write_all(self.buffers[shard].as_bytes()).map_err(Error::io("write", &path))?;
        self.buffers[shard].clear();
        Ok(file)
    }
}
