//! Splits PTX into words and punctuation.

/// What is wrong with a module. The parser adds the line.
pub(super) type Result<T, E = String> = std::result::Result<T, E>;

pub(super) struct Tokens<'a> {
    rest: &'a str,
    /// The line of the token taken last.
    pub(super) line: u32,
    next: &'a str,
    next_line: u32,
}

fn in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_$%.".contains(&byte)
}

impl<'a> Tokens<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        let mut tokens = Self { rest: text, line: 1, next: "", next_line: 1 };
        tokens.take();
        tokens
    }

    /// The next token, empty at the end.
    pub(super) fn peek(&self) -> &'a str {
        self.next
    }

    pub(super) fn take(&mut self) -> &'a str {
        self.line = self.next_line;
        self.skip_blanks();
        let bytes = self.rest.as_bytes();
        let mut len = 0;
        while len < bytes.len() && (in_word(bytes[len]) || bytes[len..].starts_with(b"::")) {
            len += if bytes[len] == b':' { 2 } else { 1 };
        }
        if len == 0 {
            len = self.rest.chars().next().map_or(0, char::len_utf8);
        }
        let (token, rest) = self.rest.split_at(len);
        self.rest = rest;
        std::mem::replace(&mut self.next, token)
    }

    /// Skips white space, comments, and the directives that only guide a compiler or a debugger.
    fn skip_blanks(&mut self) {
        loop {
            let text = self.rest.trim_start();
            let through = |end: &str| text.find(end).map_or("", |at| &text[at + end.len()..]);
            let rest = match text.as_bytes() {
                [b'/', b'*', ..] => through("*/"),
                [b'/', b'/', ..] | [b'.', b'l', b'o', b'c', b' ' | b'\t', ..] => through("\n"),
                [b'.', ..] if text.starts_with(".file") => through("\n"),
                [b'.', ..] if text.starts_with(".pragma") => through(";"),
                _ => text,
            };
            let skipped = &self.rest[..self.rest.len() - rest.len()];
            self.next_line += skipped.bytes().filter(|&byte| byte == b'\n').count() as u32;
            self.rest = rest;
            if rest.len() == text.len() {
                return;
            }
        }
    }

    /// Takes `token` if it comes next.
    pub(super) fn eat(&mut self, token: &str) -> bool {
        let found = self.next == token;
        if found {
            self.take();
        }
        found
    }

    pub(super) fn expect(&mut self, token: &str) -> Result<()> {
        let found = self.take();
        if found == token { Ok(()) } else { Err(format!("expected `{token}`, found `{found}`")) }
    }

    /// The bits of an integer or of a float in hexadecimal.
    pub(super) fn number(&mut self) -> Result<u64> {
        let negative = self.eat("-");
        let token = self.take();
        let digits = token.trim_end_matches('U');
        let value = match digits.get(..2) {
            Some("0x" | "0X" | "0f" | "0F" | "0d" | "0D") => u64::from_str_radix(&digits[2..], 16),
            Some(start) if start.starts_with('0') => u64::from_str_radix(digits, 8),
            _ => digits.parse(),
        };
        let value = value.map_err(|_| format!("expected a number, found `{token}`"))?;
        Ok(if negative { value.wrapping_neg() } else { value })
    }

    pub(super) fn at_number(&self) -> bool {
        self.next.starts_with(|first: char| first == '-' || first.is_ascii_digit())
    }
}
