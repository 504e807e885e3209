//! From an input's bytes to UTF-8 text: compression and encodings.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::str::FromStr;

use encoding_rs_io::DecodeReaderBytesBuilder;
use unicode_normalization::{UnicodeNormalization, is_nfc};

use crate::input::Input;
use crate::{Error, Options, archive};

pub(crate) type Bytes = Box<dyn Read + Send>;

/// A text encoding, parsed from a label of the WHATWG Encoding Standard such as `gbk` or `latin1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding(pub(crate) &'static encoding_rs::Encoding);

impl FromStr for Encoding {
    type Err = Error;

    fn from_str(label: &str) -> Result<Self, Error> {
        encoding_rs::Encoding::for_label_no_replacement(label.as_bytes())
            .map(Self)
            .ok_or_else(|| Error::option(format!("unknown encoding '{label}'; {LABELS}")))
    }
}

pub(crate) const LABELS: &str = "common labels are windows-1252, gbk, shift_jis and utf-16le";

/// An input, decompressed.
pub(crate) enum Content {
    Text(Bytes),
    Typed(Typed),
}

/// An input whose columns have types.
#[cfg_attr(not(feature = "arrow"), expect(dead_code, reason = "only their readers open them"))]
pub(crate) enum Typed {
    Parquet(File),
    ArrowFile(File),
    ArrowStream(Bytes),
}

/// What files that hold no click log start with, and what to do about them.
const FOREIGN: [(&[u8], &str); 8] = [
    (b"\xd0\xcf\x11\xe0", "an Excel workbook; save the sheet as CSV"),
    (b"BZh91AY", "compressed with bzip2; pipe it through bzcat, or use gzip or zstd"),
    (b"\xfd7zXZ", "compressed with xz; pipe it through xzcat, or use gzip or zstd"),
    (b"\xff\xfe\0\0", "UTF-32 text; save it as UTF-8"),
    (b"\0\0\xfe\xff", "UTF-32 text; save it as UTF-8"),
    (b"FEA1", "a Feather file of version 1; save it as version 2"),
    (b"\x93NUMPY", "a NumPy array; save it as CSV or Parquet"),
    (b"version https://git-lfs", "a Git LFS pointer; fetch the data with 'git lfs pull'"),
];

pub(crate) fn open(input: &Input, options: &Options) -> Result<Content, Error> {
    let failed = |e| Error::io(&input.name, e);
    let refusal = |what: &str| Error::unreadable(&input.name, format!("this is {what}"));
    let refuse = |what| Err(refusal(what));
    // Formats with an index at their end need a file. What is not one is copied for that.
    let seekable = |mut bytes: Bytes, is_file: bool| match is_file {
        true => File::open(&input.name),
        false => tempfile::tempfile().and_then(|mut file| {
            io::copy(&mut bytes, &mut file).and_then(|_| file.rewind()).map(|()| file)
        }),
    };
    let (head, bytes) = peek(input.open(&options.warnings)?).map_err(failed)?;
    let mut is_file = false;
    let (head, bytes) = match head[..] {
        [0x1f, 0x8b, ..] => {
            peek(Box::new(Inflate("gzip", flate2::read::MultiGzDecoder::new(bytes))))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            peek(Box::new(Inflate("zstd", unzstd(bytes).map_err(failed)?)))
        }
        [b'P', b'K', 3, 4, ..] => {
            let file = seekable(bytes, !input.is_stream()).map_err(failed)?;
            peek(Box::new(Inflate("zip", archive::only_file(file).map_err(|what| refusal(&what))?)))
        }
        _ => {
            is_file = !input.is_stream();
            Ok((head, bytes))
        }
    }
    .map_err(failed)?;
    if head.starts_with(b"PAR1") && !is_text(&head) {
        return Ok(Content::Typed(Typed::Parquet(seekable(bytes, is_file).map_err(failed)?)));
    } else if head.starts_with(b"ARROW1\0\0") {
        return Ok(Content::Typed(Typed::ArrowFile(seekable(bytes, is_file).map_err(failed)?)));
    } else if head.starts_with(b"\xff\xff\xff\xff") {
        return Ok(Content::Typed(Typed::ArrowStream(bytes)));
    }
    let encoding = options.encoding;
    if let Some((_, what)) = FOREIGN.iter().find(|(magic, _)| head.starts_with(magic)) {
        return refuse(*what);
    }
    if head.get(257..262) == Some(b"ustar") {
        return refuse("a tar archive; unpack it and name the folder");
    }
    let text = DecodeReaderBytesBuilder::new()
        .encoding(encoding.map(|encoding| encoding.0))
        .bom_override(true)
        .utf8_passthru(encoding.is_none())
        .strip_bom(true)
        .build(bytes);
    let (head, text) = peek(Box::new(text)).map_err(failed)?;
    match markup(&head) {
        Some(what) => refuse(what),
        None if is_text(&head) => Ok(Content::Text(text)),
        None => refuse("binary data, or text that needs --encoding LABEL, such as utf-16le"),
    }
}

/// Names text that is no table, however it is indented.
fn markup(head: &[u8]) -> Option<&'static str> {
    let marks = head.iter().filter(|byte| !byte.is_ascii_whitespace()).map(u8::to_ascii_lowercase);
    let marks: Vec<_> = marks.take(16).collect();
    let starts = |any: &[&str]| any.iter().any(|start| marks.starts_with(start.as_bytes()));
    if marks == b"[" || starts(&["[{", "[["]) {
        return Some("a JSON array; write one object on each line, as \"jq -c '.[]'\" does");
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

/// The first bytes of a stream, and the whole stream. A pipe may pause after one line of text.
fn peek(mut bytes: Bytes) -> io::Result<(Vec<u8>, Bytes)> {
    let (mut head, mut len) = (vec![0; 512], 0);
    let has_line = |head: &[u8]| {
        // The decoder hands over alone the three bytes in which it has looked for a mark.
        let lines = if head.len() > 3 { head } else { &head[head.len().saturating_sub(1)..] };
        lines.contains(&b'\n') && !head.trim_ascii().is_empty()
    };
    while len < head.len() && !(has_line(&head[..len]) && is_text(&head[..len])) {
        match bytes.read(&mut head[len..]) {
            Ok(0) => break,
            Ok(read) => len += read,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
    head.truncate(len);
    Ok((head.clone(), Box::new(Cursor::new(head).chain(bytes))))
}

/// Bytes 1 to 3 are Hive's delimiters.
fn is_text(head: &[u8]) -> bool {
    let control =
        head.iter().filter(|&&byte| matches!(byte, 0 | 4..b' ') && !byte.is_ascii_whitespace());
    control.count() <= 2.max(head.len() / 20)
}

/// A decompressor whose errors say what they mean for the file.
struct Inflate<R>(&'static str, R);

impl<R: Read> Read for Inflate<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.read(buffer).map_err(|cause| {
            let problem = format!("the {} data is truncated or damaged ({cause})", self.0);
            if cause.raw_os_error().is_some() { cause } else { io::Error::other(problem) }
        })
    }
}

/// Gives text one spelling: composed, and without a byte-order mark. `false` if it is not UTF-8.
pub(crate) fn normalize(text: &mut Vec<u8>) -> bool {
    // Files joined with `cat` have a mark at the start of each part.
    if text.starts_with("\u{feff}".as_bytes()) {
        text.drain(..3);
    }
    let Ok(utf8) = str::from_utf8(text) else { return false };
    if !is_nfc(utf8) {
        *text = utf8.nfc().collect::<String>().into_bytes();
    }
    true
}
