//! Cutting text into lines, in bounded memory, with a look ahead.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::survey::{SAMPLE_BYTES, SAMPLE_ROWS};
use crate::word::Word;
use crate::{Encoding, Error, MAX_LINE_BYTES, decode};

const READ_BYTES: usize = 1 << 17;

/// How long a pipe that pauses is given to fill the sample.
const SAMPLE_TIME: Duration = Duration::from_millis(250);

/// A line in UTF-8, without its ending.
#[derive(Clone, Debug, Default)]
pub(crate) struct Line {
    pub(crate) number: u64,
    pub(crate) text: Vec<u8>,
    /// Why the line cannot be read. `text` is then empty.
    pub(crate) fault: Option<Fault>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    TooLong,
    NotIn(&'static encoding_rs::Encoding),
}

impl Line {
    pub(crate) fn is_blank(&self) -> bool {
        self.fault.is_none() && self.text.trim_ascii().is_empty()
    }

    pub(crate) fn check(&self, file: &Path) -> Result<(), Error> {
        self.fault.map_or(Ok(()), |fault| Err(Error::bad_line(file, self.number, fault.problem())))
    }
}

impl Fault {
    fn problem(self) -> String {
        match self {
            Self::TooLong => format!(
                "the line is longer than the limit of {} MiB; each example needs a line of its own",
                MAX_LINE_BYTES >> 20
            ),
            Self::NotIn(encoding) => format!(
                "the text is not {}; name its encoding with --encoding LABEL ({})",
                encoding.name(),
                decode::LABELS
            ),
        }
    }
}

/// The lines of a text, ended by LF, CRLF or CR.
pub(crate) struct Lines {
    pub(crate) file: PathBuf,
    text: Box<dyn Read + Send>,
    encoding: Option<Encoding>,
    buffer: Box<[u8]>,
    unread: std::ops::Range<usize>,
    number: u64,
    after_cr: bool,
    in_long_line: bool,
    /// The start of a line in which a pipe has paused.
    unfinished: Vec<u8>,
    /// Lines that were looked at and come before the unread bytes.
    ahead: VecDeque<Line>,
}

impl Lines {
    pub(crate) fn new(file: &Path, text: Box<dyn Read + Send>, encoding: Option<Encoding>) -> Self {
        Self {
            file: file.into(),
            text,
            encoding,
            buffer: vec![0; READ_BYTES].into(),
            unread: 0..0,
            number: 0,
            after_cr: false,
            in_long_line: false,
            unfinished: Vec::new(),
            ahead: VecDeque::new(),
        }
    }

    /// Moves the next line into `line`, or returns `false` at the end. After a
    /// [pause](Error::is_pause) it can be called again.
    #[inline]
    pub(crate) fn next(&mut self, line: &mut Line) -> Result<bool, Error> {
        match self.ahead.pop_front() {
            Some(next) => *line = next,
            None => return self.cut(line),
        }
        Ok(true)
    }

    /// The line that `next` would give after `skipped` others.
    pub(crate) fn peek(&mut self, skipped: usize) -> Result<Option<&Line>, Error> {
        self.peek_until(skipped, |_| false)
    }

    /// Waits out each pause, unless `is_enough` holds for the lines ahead.
    fn peek_until(
        &mut self,
        skipped: usize,
        is_enough: impl Fn(&VecDeque<Line>) -> bool,
    ) -> Result<Option<&Line>, Error> {
        while self.ahead.len() <= skipped {
            let mut line = Line::default();
            match self.cut(&mut line) {
                Ok(true) => self.ahead.push_back(line),
                Err(error) if !error.is_pause() => return Err(error),
                Err(_) if !is_enough(&self.ahead) => {}
                _ => return Ok(None),
            }
        }
        Ok(self.ahead.get(skipped))
    }

    /// The first lines that are not blank, for detection. They are still to be read afterwards.
    ///
    /// A pipe that pauses need give only one line for which `is_example` holds.
    pub(crate) fn sample(
        &mut self,
        skip_bad_lines: bool,
        is_example: impl Fn(&[u8]) -> bool,
    ) -> Result<Vec<&Line>, Error> {
        let file = self.file.clone();
        // A line of tabs may be a row of empty cells.
        while self.peek(0)?.is_some_and(|line| line.is_blank() && !line.text.contains(&b'\t')) {
            self.ahead.pop_front();
        }
        let is_sampled = |line: &&Line| !line.is_blank() && line.fault.is_none();
        let start = Instant::now();
        let is_enough = |ahead: &VecDeque<Line>| {
            let mut lines = ahead.iter().filter(is_sampled).filter(|line| line.text[0] != b'#');
            start.elapsed() > SAMPLE_TIME
                && lines.next().is_some_and(|first| lines.count() > 0 || is_example(&first.text))
        };
        let (mut sampled, mut bytes, mut seen, mut undecoded) = (0, 0, 0, Vec::new());
        let mut comments = 0;
        while sampled < SAMPLE_ROWS + comments && bytes < SAMPLE_BYTES {
            let Some(line) = self.peek_until(seen, is_enough)? else { break };
            seen += 1;
            bytes += size_of::<Line>() + line.text.len();
            sampled += usize::from(is_sampled(&line));
            comments += usize::from(line.text.starts_with(b"#"));
            match line.fault {
                Some(fault @ Fault::NotIn(_)) => undecoded.push((line.number, fault)),
                _ if !skip_bad_lines => line.check(&file)?,
                _ => {}
            }
        }
        // A few damaged lines can be skipped, but a file in another encoding cannot.
        let tolerated = if skip_bad_lines { 1 + sampled / 100 } else { 0 };
        if undecoded.len() > tolerated {
            return Err(Error::ambiguous(&file, undecoded[0].0, undecoded[0].1.problem()));
        }
        match self.ahead.iter().find_map(|line| line.check(&file).err()) {
            Some(first) if sampled == 0 => Err(Error::no_good_line(&file, &first)),
            _ => Ok(self.ahead.iter().take(seen).filter(is_sampled).collect()),
        }
    }

    /// A line over the limit is reported as soon as it is, and its rest dropped by the next call.
    fn cut(&mut self, line: &mut Line) -> Result<bool, Error> {
        line.text.clear();
        line.fault = None;
        if !self.unfinished.is_empty() {
            std::mem::swap(&mut self.unfinished, &mut line.text);
        }
        loop {
            if self.unread.is_empty() && !self.refill(line)? {
                if line.text.is_empty() {
                    return Ok(false);
                }
                break;
            }
            if std::mem::take(&mut self.after_cr) && self.buffer[self.unread.start] == b'\n' {
                self.unread.start += 1;
                continue;
            }
            let unread = &self.buffer[self.unread.clone()];
            let end = memchr::memchr2(b'\n', b'\r', unread);
            self.unread.start += end.map_or(unread.len(), |end| end + 1);
            self.after_cr = end.is_some_and(|end| unread[end] == b'\r');
            if self.in_long_line {
                self.in_long_line = end.is_none();
                continue;
            }
            let piece = &unread[..end.unwrap_or(unread.len())];
            // A row pads its line with a word.
            line.text.reserve(piece.len() + Word::BYTES);
            line.text.extend_from_slice(piece);
            if line.text.len() > MAX_LINE_BYTES {
                (line.text, line.fault) = (Vec::new(), Some(Fault::TooLong));
                self.in_long_line = end.is_none();
                break;
            }
            if end.is_some() {
                break;
            }
        }
        self.number += 1;
        line.number = self.number;
        if !line.text.is_ascii() {
            self.normalize(line);
        }
        Ok(true)
    }

    fn normalize(&self, line: &mut Line) {
        // The decoder puts U+FFFD in the place of bytes that the named encoding does not have.
        let is_replaced =
            |_: &Encoding| memchr::memmem::find(&line.text, "\u{fffd}".as_bytes()).is_some();
        let named = self.encoding.filter(is_replaced).map(|encoding| encoding.0);
        if named.is_some() || !decode::normalize(&mut line.text) {
            line.fault = Some(Fault::NotIn(named.unwrap_or(encoding_rs::UTF_8)));
            line.text.clear();
        }
    }

    fn refill(&mut self, line: &mut Line) -> Result<bool, Error> {
        loop {
            match self.text.read(&mut self.buffer) {
                Ok(len) => {
                    self.unread = 0..len;
                    return Ok(len > 0);
                }
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) => {
                    std::mem::swap(&mut self.unfinished, &mut line.text);
                    return Err(Error::io(&self.file, cause));
                }
            }
        }
    }
}
