//! The names inside one kernel, and the operands that use them.

use std::collections::HashMap;

use super::lexer::{Result, Tokens};
use super::{Constant, Entry, Pred, Reg, SHARED_BITS, Type};

/// A variable declared outside every kernel.
#[derive(Clone, Copy)]
pub(super) enum Outer {
    Global(usize),
    Shared(Option<usize>),
}

#[derive(Clone, Copy)]
enum Name {
    Reg(Reg),
    Pred(Pred),
}

pub(super) struct Scope<'a, 'm> {
    pub(super) tokens: &'m mut Tokens<'a>,
    pub(super) entry: Entry,
    outer: &'m HashMap<&'a str, Outer>,
    names: HashMap<&'a str, Name>,
    /// Declarations such as `%r<9>`. Their members get a place on first use, which keeps the registers dense.
    families: HashMap<&'a str, (Type, u64)>,
    constants: HashMap<Constant, Reg>,
    /// Each branch so far, by position, with the label that it wants.
    pub(super) branches: Vec<(usize, &'a str)>,
}

impl<'a, 'm> Scope<'a, 'm> {
    pub(super) fn new(
        tokens: &'m mut Tokens<'a>,
        outer: &'m HashMap<&'a str, Outer>,
        entry: Entry,
    ) -> Self {
        let entry = Entry { registers: 1, predicates: 2, ..entry };
        let (names, families, constants, branches) = Default::default();
        Self { tokens, entry, outer, names, families, constants, branches }
    }

    pub(super) fn declare_register(&mut self, name: &'a str, ty: Type) {
        let place = if ty == Type::Pred {
            self.entry.predicates += 1;
            Name::Pred(Pred { index: self.entry.predicates as u32 - 1, flip: 0 })
        } else {
            self.entry.registers += 1;
            Name::Reg(Reg(self.entry.registers as u32 - 1))
        };
        self.names.insert(name, place);
    }

    pub(super) fn declare_family(&mut self, prefix: &'a str, ty: Type, count: u64) {
        self.families.insert(prefix, (ty, count));
    }

    pub(super) fn declare_address(&mut self, name: &'a str, address: Constant) {
        let constant = self.intern(address);
        self.names.insert(name, Name::Reg(constant));
    }

    pub(super) fn declare_shared(&mut self, name: &'a str, bytes: Option<usize>) {
        let shared = &mut self.entry.shared;
        // All arrays without a size are the same memory.
        let known = shared.iter().position(|size| size.is_none() && bytes.is_none());
        let index = known.unwrap_or_else(|| {
            shared.push(bytes);
            shared.len() - 1
        });
        self.declare_address(name, Constant::Bits((index as u64 + 1) << SHARED_BITS));
    }

    pub(super) fn constant(&mut self, bits: u64) -> Reg {
        self.intern(Constant::Bits(bits))
    }

    fn intern(&mut self, constant: Constant) -> Reg {
        *self.constants.entry(constant).or_insert_with(|| {
            self.entry.constants.push(constant);
            Reg(Reg::CONSTANT | (self.entry.constants.len() as u32 - 1))
        })
    }

    fn look_up(&mut self, name: &'a str) -> Result<Name> {
        if let Some(&known) = self.names.get(name) {
            return Ok(known);
        }
        let prefix = name.trim_end_matches(|last: char| last.is_ascii_digit());
        let member = name[prefix.len()..].parse::<u64>().ok().zip(self.families.get(prefix));
        match (member, self.outer.get(name)) {
            (Some((number, &(ty, count))), _) if number < count => self.declare_register(name, ty),
            (_, Some(&Outer::Shared(bytes))) => self.declare_shared(name, bytes),
            (_, Some(&Outer::Global(i))) => {
                self.declare_address(name, Constant::AddressOfGlobal(i))
            }
            _ => return Err(format!("`{name}` is not declared")),
        }
        Ok(self.names[name])
    }

    /// A register, a number or a variable's address. Like every operand, it takes its comma along.
    pub(super) fn value(&mut self) -> Result<Reg> {
        let value = if self.tokens.at_number() {
            let bits = self.tokens.number()?;
            self.constant(bits)
        } else if self.tokens.eat("WARP_SZ") {
            self.constant(32)
        } else {
            let name = self.tokens.take();
            let Name::Reg(reg) = self.look_up(name)? else {
                return Err(format!("`{name}` is a predicate"));
            };
            reg
        };
        self.tokens.eat(",");
        Ok(value)
    }

    pub(super) fn target(&mut self) -> Result<Reg> {
        if self.tokens.eat("_") {
            self.tokens.eat(",");
            return Ok(Reg::SINK);
        }
        let reg = self.value()?;
        if reg.0 & Reg::CONSTANT == 0 {
            Ok(reg)
        } else {
            Err("the result is not a register".into())
        }
    }

    pub(super) fn predicate(&mut self) -> Result<Pred> {
        let negated = self.tokens.eat("!");
        let pred = if self.tokens.at_number() {
            if self.tokens.number()? == 0 { Pred::TRUE.not() } else { Pred::TRUE }
        } else {
            let name = self.tokens.take();
            let Name::Pred(pred) = self.look_up(name)? else {
                return Err(format!("`{name}` is not a predicate"));
            };
            pred
        };
        self.tokens.eat(",");
        Ok(if negated { pred.not() } else { pred })
    }

    /// The predicate after a `|`, if there is one.
    pub(super) fn second_result(&mut self) -> Result<Pred> {
        if self.tokens.eat("|") { self.predicate() } else { Ok(Pred::SINK) }
    }

    /// `[base]` or `[base+offset]`.
    pub(super) fn address(&mut self) -> Result<(Reg, u64)> {
        self.tokens.expect("[")?;
        let base = self.value()?;
        let offset = if self.tokens.eat("+") { self.tokens.number()? } else { 0 };
        self.tokens.expect("]")?;
        self.tokens.eat(",");
        Ok((base, offset))
    }

    /// `count` operands, in braces if there are several.
    pub(super) fn vector(
        &mut self,
        count: usize,
        operand: fn(&mut Self) -> Result<Reg>,
    ) -> Result<[Reg; 4]> {
        let (mut regs, braced) = ([Reg::SINK; 4], self.tokens.eat("{"));
        for reg in &mut regs[..count] {
            *reg = operand(self)?;
        }
        if braced {
            self.tokens.expect("}")?;
            self.tokens.eat(",");
        }
        Ok(regs)
    }
}
