//! From an input's bytes to UTF-8 text: compression and encodings.

use std::io::{self, Cursor, Read};

use unicode_normalization::{UnicodeNormalization, is_nfc};

use crate::Error;
use crate::input::Input;

type Bytes = Box<dyn Read + Send>;

/// An input, decompressed.
pub(crate) enum Content {
    /// In an encoding that extends ASCII.
    Text(Bytes),
    Parquet,
}

/// What files that hold no click log start with, and what to do about them.
const FOREIGN: [(&[u8], &str); 9] = [
    (b"PK\x03\x04", "a zip archive or an Excel workbook; unpack it, or save the sheet as CSV"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook; save the sheet as CSV"),
    (b"BZh91AY", "compressed with bzip2; pipe it through bzcat, or use gzip or zstd"),
    (b"\xfd7zXZ", "compressed with xz; pipe it through xzcat, or use gzip or zstd"),
    (b"\xff\xfe\0\0", "UTF-32 text; save it as UTF-8"),
    (b"\0\0\xfe\xff", "UTF-32 text; save it as UTF-8"),
    (b"ARROW1", "an Arrow file; save it as Parquet or CSV"),
    (b"\x93NUMPY", "a NumPy array; save it as CSV or Parquet"),
    (b"version https://git-lfs", "a Git LFS pointer; fetch the data with 'git lfs pull'"),
];

pub(crate) fn open(input: &Input) -> Result<Content, Error> {
    let failed = |e| Error::io(&input.name, e);
    let refuse = |what| Err(Error::unreadable(&input.name, format!("this is {what}")));
    let (head, bytes) = peek(input.open()?).map_err(failed)?;
    let (head, mut bytes) = match head[..] {
        [b'P', b'A', b'R', b'1', ..] if !is_text(&head) => return Ok(Content::Parquet),
        [0x1f, 0x8b, ..] => {
            peek(Box::new(Inflate("gzip", flate2::read::MultiGzDecoder::new(bytes))))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            peek(Box::new(Inflate("zstd", unzstd(bytes).map_err(failed)?)))
        }
        _ => Ok((head, bytes)),
    }
    .map_err(failed)?;
    if let Some((_, what)) = FOREIGN.iter().find(|(magic, _)| head.starts_with(magic)) {
        return refuse(*what);
    }
    if let Some(what) = markup(&head) {
        return refuse(what);
    }
    if head.get(257..262) == Some(b"ustar") {
        return refuse("a tar archive; unpack it and name the folder");
    }
    if let Some(decode) = utf16_order(&head) {
        bytes = Box::new(Utf16 { bytes, decode, raw: vec![], text: Cursor::default() });
    } else if head.starts_with(b"PAR1") && !is_text(&head) {
        return refuse("a compressed Parquet file; decompress it first");
    } else if !is_text(&head) {
        return refuse("binary data, not a click log in text or Parquet");
    }
    Ok(Content::Text(bytes))
}

/// Names text that is no table, however it is indented.
fn markup(head: &[u8]) -> Option<&'static str> {
    let head = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head);
    let marks = head.iter().filter(|byte| !byte.is_ascii_whitespace()).map(u8::to_ascii_lowercase);
    let marks: Vec<_> = marks.take(16).collect();
    let starts = |any: &[&str]| any.iter().any(|start| marks.starts_with(start.as_bytes()));
    if starts(&["{\"", "[{", "[["]) {
        return Some("JSON; save it as CSV or Parquet");
    }
    starts(&["<!doctype", "<html", "<?xml"])
        .then_some("a web page or XML; a download may have given a page in place of the data")
}

/// Files packed with `zstd --long` have windows above the decoder's default limit.
fn unzstd(bytes: Bytes) -> io::Result<impl Read + Send> {
    let mut decoder = zstd::Decoder::new(bytes)?;
    decoder.window_log_max(if usize::BITS < 64 { 30 } else { 31 })?;
    Ok(decoder)
}

/// The first bytes of a stream, and the whole stream.
fn peek(mut bytes: Bytes) -> io::Result<(Vec<u8>, Bytes)> {
    let mut head = Vec::new();
    bytes.by_ref().take(512).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(bytes))))
}

/// Bytes 1 to 3 are Hive's delimiters.
fn is_text(head: &[u8]) -> bool {
    let control =
        head.iter().filter(|&&byte| matches!(byte, 0 | 4..b' ') && !byte.is_ascii_whitespace());
    control.count() <= 2.max(head.len() / 20)
}

/// Without a byte-order mark, UTF-16 shows in the zero half of its digits and separators.
fn utf16_order(head: &[u8]) -> Option<fn([u8; 2]) -> u16> {
    let units = head.as_chunks::<2>().0;
    let mostly = |zero: usize| {
        units.iter().filter(|unit| unit[zero] == 0 && unit[1 - zero] != 0).count() * 3
            > units.len() * 2
    };
    match head {
        [0xff, 0xfe, ..] => Some(u16::from_le_bytes),
        [0xfe, 0xff, ..] => Some(u16::from_be_bytes),
        _ if mostly(1) => Some(u16::from_le_bytes),
        _ if mostly(0) => Some(u16::from_be_bytes),
        _ => None,
    }
}

/// A decompressor whose errors say what they mean for the file.
struct Inflate<R>(&'static str, R);

impl<R: Read> Read for Inflate<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.read(buffer).map_err(|cause| {
            let problem = format!("the {} data is truncated or damaged ({cause})", self.0);
            if cause.raw_os_error().is_some() {
                cause
            } else {
                io::Error::new(cause.kind(), problem)
            }
        })
    }
}

/// Reads UTF-16 as UTF-8.
struct Utf16 {
    bytes: Bytes,
    decode: fn([u8; 2]) -> u16,
    /// Bytes of a character whose rest has not arrived.
    raw: Vec<u8>,
    text: Cursor<String>,
}

impl Read for Utf16 {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.text.position() == self.text.get_ref().len() as u64 {
            if self.bytes.by_ref().take(1 << 16).read_to_end(&mut self.raw)? == 0 {
                return match self.raw.len() {
                    0 => Ok(0),
                    _ => Err(io::Error::other("the UTF-16 text is truncated inside a character")),
                };
            }
            let mut units = self.raw.as_chunks().0;
            if let [whole @ .., last] = units
                && (0xd800..0xdc00).contains(&(self.decode)(*last))
            {
                units = whole;
            }
            let chars = char::decode_utf16(units.iter().copied().map(self.decode));
            self.text = Cursor::new(chars.map(|c| c.unwrap_or('\u{fffd}')).collect());
            self.raw.drain(..2 * units.len());
        }
        self.text.read(buffer)
    }
}

/// Gives text one spelling: composed UTF-8 without a byte-order mark. What is not UTF-8 is taken
/// as Windows-1252, which extends Latin-1.
#[inline]
pub(crate) fn normalize(text: &mut Vec<u8>) {
    if !text.is_ascii() {
        normalize_non_ascii(text);
    }
}

fn normalize_non_ascii(text: &mut Vec<u8>) {
    // Files joined with `cat` have a mark at the start of each part.
    if text.starts_with("\u{feff}".as_bytes()) {
        text.drain(..3);
    }
    let spelled: String = match str::from_utf8(text) {
        Ok(utf8) if is_nfc(utf8) => return,
        Ok(utf8) => utf8.nfc().collect(),
        Err(_) => text.iter().map(|&byte| windows_1252(byte)).collect(),
    };
    *text = spelled.into_bytes();
}

fn windows_1252(byte: u8) -> char {
    const FROM_0X80: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";
    let special = byte.checked_sub(0x80).and_then(|at| FROM_0X80.chars().nth(at.into()));
    special.unwrap_or(byte.into())
}
