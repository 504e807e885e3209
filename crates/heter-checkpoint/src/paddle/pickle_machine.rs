//! Parses a pickle into a graph of plain data.
//!
//! Nothing is imported or called. The few names that Paddle's files use are recognised and their
//! calls recorded; any other name is an error. The values of an array are skipped, not read.

use std::collections::HashMap;

use crate::Result;
use crate::open_file::OpenFile;

const BUFFER_BYTES: u64 = 64 << 10;
/// Bounds the memory that a file can make the parser take. A tensor costs about 30.
const MAX_INSTRUCTIONS: usize = 1 << 24;
const MAX_TEXT_BYTES: u64 = 1 << 20;

/// The instructions that are understood, named as in Python's `pickletools`.
pub(super) mod op {
    pub(crate) const MARK: u8 = b'(';
    pub(crate) const STOP: u8 = b'.';
    pub(crate) const NONE: u8 = b'N';
    pub(crate) const BININT: u8 = b'J';
    pub(crate) const BININT1: u8 = b'K';
    pub(crate) const BININT2: u8 = b'M';
    pub(crate) const BINFLOAT: u8 = b'G';
    pub(crate) const BINUNICODE: u8 = b'X';
    pub(crate) const BINBYTES: u8 = b'B';
    pub(crate) const SHORT_BINBYTES: u8 = b'C';
    pub(crate) const EMPTY_TUPLE: u8 = b')';
    pub(crate) const EMPTY_LIST: u8 = b']';
    pub(crate) const EMPTY_DICT: u8 = b'}';
    pub(crate) const TUPLE: u8 = b't';
    pub(crate) const APPEND: u8 = b'a';
    pub(crate) const APPENDS: u8 = b'e';
    pub(crate) const SETITEM: u8 = b's';
    pub(crate) const SETITEMS: u8 = b'u';
    pub(crate) const GLOBAL: u8 = b'c';
    pub(crate) const REDUCE: u8 = b'R';
    pub(crate) const BUILD: u8 = b'b';
    pub(crate) const BINGET: u8 = b'h';
    pub(crate) const LONG_BINGET: u8 = b'j';
    pub(crate) const BINPUT: u8 = b'q';
    pub(crate) const LONG_BINPUT: u8 = b'r';
    pub(crate) const PROTO: u8 = 0x80;
    pub(crate) const TUPLE1: u8 = 0x85;
    pub(crate) const TUPLE3: u8 = 0x87;
    pub(crate) const NEWTRUE: u8 = 0x88;
    pub(crate) const NEWFALSE: u8 = 0x89;
    pub(crate) const LONG1: u8 = 0x8a;
    pub(crate) const SHORT_BINUNICODE: u8 = 0x8c;
    pub(crate) const BINBYTES8: u8 = 0x8e;
    pub(crate) const STACK_GLOBAL: u8 = 0x93;
    pub(crate) const MEMOIZE: u8 = 0x94;
    pub(crate) const FRAME: u8 = 0x95;
}

/// A node's place in the graph. Sharing is by number, so no file can make the parser copy or recurse.
pub(super) type Id = usize;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Name {
    Reconstruct,
    Ndarray,
    Dtype,
    /// Paddle wraps a nested tensor as `tuple((name, array))`.
    Tuple,
}

pub(super) enum Node {
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(String),
    Bytes {
        offset: u64,
        len: u64,
    },
    /// A list or a tuple.
    List(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    Name(Name),
    Call {
        name: Name,
        arguments: Id,
        state: Option<Id>,
    },
}

/// The nodes of the pickle in `file`, and its root.
pub(super) fn parse(file: &OpenFile) -> Result<(Vec<Node>, Id)> {
    let mut machine = Machine {
        file,
        buffered: Vec::new(),
        buffered_from: 0,
        offset: 0,
        nodes: Vec::new(),
        stack: Vec::new(),
        marks: Vec::new(),
        memo: HashMap::new(),
    };
    for _ in 0..MAX_INSTRUCTIONS {
        let offset = machine.offset;
        match machine.step() {
            Ok(None) => {}
            Ok(Some(root)) => return Ok((machine.nodes, root)),
            Err(reason) => {
                return Err(malformed!(&file.path, "pickle, byte {offset}: {reason}"));
            }
        }
    }
    Err(malformed!(&file.path, "a pickle of more than {MAX_INSTRUCTIONS} instructions"))
}

struct Machine<'a> {
    file: &'a OpenFile,
    /// The bytes from the offset `buffered_from` on.
    buffered: Vec<u8>,
    buffered_from: u64,
    offset: u64,
    nodes: Vec<Node>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
}

type Step<T> = Result<T, String>;

impl Machine<'_> {
    /// Follows one instruction. Returns the root after the last.
    fn step(&mut self) -> Step<Option<Id>> {
        match self.number(1)? as u8 {
            op::STOP => return self.pop().map(Some),
            op::PROTO => drop(self.number(1)?),
            op::FRAME => drop(self.number(8)?),
            op::MARK => self.marks.push(self.stack.len()),
            op::MEMOIZE => drop(self.memo.insert(self.memo.len() as u64, self.top()?)),
            code @ (op::BINPUT | op::LONG_BINPUT) => {
                let key = self.number(if code == op::BINPUT { 1 } else { 4 })?;
                self.memo.insert(key, self.top()?);
            }
            code @ (op::BINGET | op::LONG_BINGET) => {
                let key = self.number(if code == op::BINGET { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key).ok_or("a reference to nothing")?);
            }
            code @ (op::APPEND | op::APPENDS | op::SETITEM | op::SETITEMS) => {
                let items = match code {
                    op::APPEND => self.pop_many(1)?,
                    op::SETITEM => self.pop_many(2)?,
                    _ => self.pop_to_mark()?,
                };
                let (top, is_append) = (self.top()?, matches!(code, op::APPEND | op::APPENDS));
                match &mut self.nodes[top] {
                    Node::List(all) if is_append => all.extend(items),
                    Node::Dict(all) if !is_append && items.len() % 2 == 0 => all.extend(items),
                    _ => return Err("items for something that takes none".into()),
                }
            }
            op::BUILD => {
                let (given, top) = (self.pop()?, self.top()?);
                let Node::Call { state, .. } = &mut self.nodes[top] else {
                    return Err("state for something that takes none".into());
                };
                *state = Some(given);
            }
            code => {
                let node = self.value(code)?;
                self.stack.push(self.nodes.len());
                self.nodes.push(node);
            }
        }
        Ok(None)
    }

    /// Follows an instruction that makes a value.
    fn value(&mut self, code: u8) -> Step<Node> {
        Ok(match code {
            op::NONE => Node::None,
            op::NEWTRUE | op::NEWFALSE => Node::Bool(code == op::NEWTRUE),
            op::BININT1 => Node::Int(self.number(1)?.into()),
            op::BININT2 => Node::Int(self.number(2)?.into()),
            op::BININT => Node::Int((self.number(4)? as i32).into()),
            op::LONG1 => {
                let len = self.number(1)? as usize;
                let mut bytes = [0; 16];
                self.fill(bytes.get_mut(..len).ok_or("an integer of more than 128 bits")?)?;
                let unused = (128 - 8 * len as u32) % 128;
                Node::Int(i128::from_le_bytes(bytes) << unused >> unused)
            }
            op::BINFLOAT => Node::Float(f64::from_bits(self.number(8)?.swap_bytes())),
            op::SHORT_BINUNICODE => self.text(1)?,
            op::BINUNICODE => self.text(4)?,
            op::SHORT_BINBYTES => self.bytes(1)?,
            op::BINBYTES => self.bytes(4)?,
            op::BINBYTES8 => self.bytes(8)?,
            op::EMPTY_TUPLE | op::EMPTY_LIST => Node::List(Vec::new()),
            op::EMPTY_DICT => Node::Dict(Vec::new()),
            op::TUPLE => Node::List(self.pop_to_mark()?),
            op::TUPLE1..=op::TUPLE3 => {
                Node::List(self.pop_many(usize::from(code - op::TUPLE1) + 1)?)
            }
            op::GLOBAL => name(&self.line()?, &self.line()?)?,
            op::STACK_GLOBAL => match self.pop_pair().map(|ids| ids.map(|id| &self.nodes[id]))? {
                [Node::Text(module), Node::Text(member)] => name(module, member)?,
                _ => return Err("a name that is not text".into()),
            },
            op::REDUCE => {
                let [callee, arguments] = self.pop_pair()?;
                let Node::Name(name) = self.nodes[callee] else {
                    return Err("a call of a value".into());
                };
                Node::Call { name, arguments, state: None }
            }
            _ => return Err(format!("instruction {code:#04x} has no place in a file of tensors")),
        })
    }

    /// Accounts for the next `len` bytes, if the file has them.
    fn advance(&mut self, len: u64) -> Step<()> {
        let left = self.file.bytes - self.offset;
        if len > left {
            return Err(format!("{len} more bytes are needed, but the file ends after {left}"));
        }
        self.offset += len;
        Ok(())
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Step<()> {
        let (from, len) = (self.offset, bytes.len() as u64);
        self.advance(len)?;
        if self.offset > self.buffered_from + self.buffered.len() as u64 {
            self.buffered.resize(len.max(BUFFER_BYTES).min(self.file.bytes - from) as usize, 0);
            self.buffered_from = from;
            self.file.read_at(&mut self.buffered, from).map_err(|error| error.to_string())?;
        }
        bytes
            .copy_from_slice(&self.buffered[(from - self.buffered_from) as usize..][..bytes.len()]);
        Ok(())
    }

    fn number(&mut self, len: usize) -> Step<u64> {
        let mut bytes = [0; 8];
        self.fill(&mut bytes[..len])?;
        Ok(u64::from_le_bytes(bytes))
    }

    fn text(&mut self, prefix: usize) -> Step<Node> {
        let len = self.number(prefix)?;
        if len > MAX_TEXT_BYTES {
            return Err(format!("a string of {len} bytes"));
        }
        let mut bytes = vec![0; len as usize];
        self.fill(&mut bytes)?;
        String::from_utf8(bytes).map(Node::Text).map_err(|error| error.to_string())
    }

    fn bytes(&mut self, prefix: usize) -> Step<Node> {
        let (len, offset) = (self.number(prefix)?, self.offset);
        self.advance(len)?;
        Ok(Node::Bytes { offset, len })
    }

    fn line(&mut self) -> Step<String> {
        let mut line = String::new();
        while line.len() < 256 {
            match self.number(1)? as u8 {
                b'\n' => return Ok(line),
                byte => line.push(byte.into()),
            }
        }
        Err("a name without end".into())
    }

    fn top(&self) -> Step<Id> {
        self.stack.last().copied().ok_or_else(|| "too few values".into())
    }

    fn pop(&mut self) -> Step<Id> {
        self.stack.pop().ok_or_else(|| "too few values".into())
    }

    fn pop_pair(&mut self) -> Step<[Id; 2]> {
        let second = self.pop()?;
        Ok([self.pop()?, second])
    }

    fn pop_many(&mut self, count: usize) -> Step<Vec<Id>> {
        Ok(self.stack.split_off(self.stack.len().checked_sub(count).ok_or("too few values")?))
    }

    fn pop_to_mark(&mut self) -> Step<Vec<Id>> {
        let mark = self.marks.pop().filter(|&mark| mark <= self.stack.len());
        Ok(self.stack.split_off(mark.ok_or("a sequence without a start")?))
    }
}

fn name(module: &str, member: &str) -> Step<Node> {
    Ok(Node::Name(match (module, member) {
        ("numpy.core.multiarray" | "numpy._core.multiarray", "_reconstruct") => Name::Reconstruct,
        ("numpy", "ndarray") => Name::Ndarray,
        ("numpy", "dtype") => Name::Dtype,
        ("builtins", "tuple") => Name::Tuple,
        _ => {
            return Err(format!(
                "it refers to {module:.80}.{member:.80}; only NumPy arrays and plain data, saved with protocol 4, are read"
            ));
        }
    }))
}
