//! Cutting text into lines, in bounded memory, with a look ahead.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use crate::survey::{SAMPLE_BYTES, SAMPLE_ROWS};
use crate::word::Word;
use crate::{Error, MAX_LINE_BYTES, decode};

const READ_BYTES: usize = 1 << 17;

/// A line in UTF-8, without its ending.
#[derive(Clone, Debug, Default)]
pub(crate) struct Line {
    pub(crate) number: u64,
    pub(crate) text: Vec<u8>,
    /// The line was over the limit, and `text` is empty.
    pub(crate) too_long: bool,
}

impl Line {
    pub(crate) fn is_blank(&self) -> bool {
        !self.too_long && self.text.trim_ascii().is_empty()
    }

    pub(crate) fn check_length(&self, file: &Path) -> Result<(), Error> {
        if !self.too_long {
            return Ok(());
        }
        let problem = format!(
            "the line is longer than the limit of {} MiB; each example needs a line of its own",
            MAX_LINE_BYTES >> 20
        );
        Err(Error::bad_line(file, self.number, problem))
    }
}

/// The lines of a text, ended by LF, CRLF or CR.
pub(crate) struct Lines {
    pub(crate) file: PathBuf,
    text: Box<dyn Read + Send>,
    buffer: Box<[u8]>,
    unread: std::ops::Range<usize>,
    number: u64,
    after_cr: bool,
    in_long_line: bool,
    /// Lines that were looked at and come before the unread bytes.
    ahead: VecDeque<Line>,
}

impl Lines {
    pub(crate) fn new(file: &Path, text: Box<dyn Read + Send>) -> Self {
        Self {
            file: file.into(),
            text,
            buffer: vec![0; READ_BYTES].into(),
            unread: 0..0,
            number: 0,
            after_cr: false,
            in_long_line: false,
            ahead: VecDeque::new(),
        }
    }

    /// Moves the next line into `line`, or returns `false` at the end.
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
        while self.ahead.len() <= skipped {
            let mut line = Line::default();
            if !self.cut(&mut line)? {
                return Ok(None);
            }
            self.ahead.push_back(line);
        }
        Ok(self.ahead.get(skipped))
    }

    /// The first lines that are not blank, for detection. They are still to be read afterwards.
    pub(crate) fn sample(&mut self, skip_bad_lines: bool) -> Result<Vec<&Line>, Error> {
        let file = self.file.clone();
        while self.peek(0)?.is_some_and(Line::is_blank) {
            self.ahead.pop_front();
        }
        let is_sampled = |line: &&Line| !line.is_blank() && !line.too_long;
        let (mut sampled, mut bytes, mut seen) = (0, 0, 0);
        while sampled < SAMPLE_ROWS && bytes < SAMPLE_BYTES {
            let Some(line) = self.peek(seen)? else { break };
            seen += 1;
            bytes += size_of::<Line>() + line.text.len();
            if !skip_bad_lines {
                line.check_length(&file)?;
            }
            sampled += usize::from(is_sampled(&line));
        }
        let long = self.ahead.iter().find_map(|line| line.check_length(&file).err());
        match long.filter(|_| sampled == 0) {
            Some(first) => Err(Error::no_good_line(&file, &first)),
            None => Ok(self.ahead.iter().take(seen).filter(is_sampled).collect()),
        }
    }

    /// A line over the limit is reported as soon as it is, and its rest dropped by the next call.
    fn cut(&mut self, line: &mut Line) -> Result<bool, Error> {
        line.text.clear();
        line.too_long = false;
        loop {
            if self.unread.is_empty() && !self.refill()? {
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
                (line.text, line.too_long) = (Vec::new(), true);
                self.in_long_line = end.is_none();
                break;
            }
            if end.is_some() {
                break;
            }
        }
        self.number += 1;
        line.number = self.number;
        decode::normalize(&mut line.text);
        Ok(true)
    }

    fn refill(&mut self) -> Result<bool, Error> {
        loop {
            match self.text.read(&mut self.buffer) {
                Ok(len) => {
                    self.unread = 0..len;
                    return Ok(len > 0);
                }
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) => return Err(Error::io(&self.file, cause)),
            }
        }
    }
}
