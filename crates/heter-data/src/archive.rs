//! The one file of a zip archive.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use flate2::CrcReader;
use flate2::read::DeflateDecoder;
use zip::{CompressionMethod, ZipArchive};

use crate::{input, name};

/// The content of the archive's one data file, or else what the archive is.
pub(crate) fn only_file(file: File) -> Result<Box<dyn Read + Send>, String> {
    fn damaged(cause: impl std::fmt::Display) -> String {
        format!("a zip archive or an Excel workbook that is truncated or damaged ({cause})")
    }
    let mut archive = ZipArchive::new(file).map_err(damaged)?;
    if ["[Content_Types].xml", "mimetype"].iter().any(|part| archive.index_for_name(part).is_some())
    {
        return Err("an Excel or other office file; save the sheet as CSV".into());
    }
    let names: Vec<_> = archive.file_names_raw().map(String::from_utf8_lossy).collect();
    let is_data = |name: &str| !name.ends_with('/') && name.split('/').all(input::is_data);
    let files: Vec<_> = (0..names.len()).filter(|&index| is_data(&names[index])).collect();
    let [index] = files[..] else {
        let listed = name::list(files.iter().map(|&index| &*names[index]));
        let count = files.len();
        return Err(format!("a zip archive of {count} data files ({listed}); unpack it"));
    };
    let entry = archive.by_index_raw(index).map_err(damaged)?;
    let (method, bytes, crc) = (entry.compression(), entry.compressed_size(), entry.crc32());
    let is_readable = [CompressionMethod::STORE, CompressionMethod::DEFLATE].contains(&method);
    let Some(start) = entry.data_start().filter(|_| is_readable && !entry.encrypted()) else {
        return Err("a zip archive with a password or an unusual compression; unpack it".into());
    };
    // The library's reader borrows the archive, so it could not be handed on.
    drop(entry);
    let mut file = archive.into_inner();
    file.seek(SeekFrom::Start(start)).map_err(damaged)?;
    let content: Box<dyn Read + Send> = match method == CompressionMethod::STORE {
        true => Box::new(file.take(bytes)),
        false => Box::new(DeflateDecoder::new(file.take(bytes))),
    };
    Ok(Box::new(Checked { content: CrcReader::new(content), crc }))
}

struct Checked<R> {
    content: CrcReader<R>,
    crc: u32,
}

impl<R: Read> Read for Checked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.content.read(buffer)? {
            0 if !buffer.is_empty() && self.content.crc().sum() != self.crc => {
                Err(io::Error::other("the checksum differs"))
            }
            len => Ok(len),
        }
    }
}
