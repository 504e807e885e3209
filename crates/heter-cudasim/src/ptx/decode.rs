//! Turns an opcode and its operands into an [`Op`]. Every modifier is understood or refused.

use super::arithmetic::{self, COPY};
use super::lexer::Result;
use super::scope::Scope;
use super::{
    Access, BarrierVote, Exchange, Instruction, LOCAL_WINDOW, Logic, Op, Order, PARAM_WINDOW, Pred,
    Reg, SHARED_WINDOW, Shuffle, Space, Special, Type,
};

/// An opcode such as `ld.global.v2.f32`, split at its dots.
struct Opcode<'a> {
    text: &'a str,
    name: &'a str,
    modifiers: Vec<&'a str>,
    types: Vec<Type>,
}

impl<'a> Opcode<'a> {
    fn new(text: &'a str) -> Self {
        let mut parts = text.split('.');
        let name = parts.next().unwrap_or(text);
        let (types, modifiers) = parts.partition::<Vec<_>, _>(|part| Type::named(part).is_some());
        Self { text, name, modifiers, types: types.into_iter().filter_map(Type::named).collect() }
    }

    fn lacking(&self) -> String {
        format!("the stand-in lacks `{}`", self.text)
    }

    fn need<T>(&self, found: Option<T>) -> Result<T> {
        found.ok_or_else(|| self.lacking())
    }
}

const AND: Logic = |a, b| a & b;

fn logic(name: &str) -> Option<Logic> {
    match name {
        "and" => Some(AND),
        "or" => Some(|a, b| a | b),
        "xor" => Some(|a, b| a ^ b),
        _ => None,
    }
}

fn space(name: &str) -> Option<Space> {
    match name {
        "global" | "const" => Some(Space::Global),
        "shared" => Some(Space::Shared),
        "local" => Some(Space::Local),
        "param" => Some(Space::Param),
        _ => None,
    }
}

fn special(name: &str) -> Option<Special> {
    let (name, axis) = name.split_once('.').unwrap_or((name, "x"));
    let axis = ["x", "y", "z"].iter().position(|&known| known == axis)?;
    Some(match name {
        "%tid" => Special::Thread(axis),
        "%ntid" => Special::Threads(axis),
        "%ctaid" => Special::Block(axis),
        "%nctaid" => Special::Blocks(axis),
        "%laneid" => Special::OfLane(|lane| lane),
        "%lanemask_eq" => Special::OfLane(|lane| 1 << lane),
        "%lanemask_lt" => Special::OfLane(|lane| (1 << lane) - 1),
        "%lanemask_le" => Special::OfLane(|lane| u32::MAX >> (31 - lane)),
        "%lanemask_ge" => Special::OfLane(|lane| u32::MAX << lane),
        "%lanemask_gt" => Special::OfLane(|lane| u32::MAX << lane << 1),
        _ => return None,
    })
}

impl Scope<'_, '_> {
    pub(super) fn instruction(&mut self, guard: Pred, text: &str) -> Result<()> {
        let (opcode, line) = (Opcode::new(text), self.tokens.line);
        let ops = match (opcode.name, &opcode.types[..]) {
            ("mov", &[ty]) if self.tokens.peek() == "{" => self.unpack(ty)?,
            ("prefetch", []) => self.address().map(|_| Vec::new())?,
            ("nanosleep", [_]) => self.value().map(|_| Vec::new())?,
            _ => vec![self.op(&opcode)?],
        };
        self.entry.code.extend(ops.into_iter().map(|op| Instruction { guard, op, line }));
        Ok(())
    }

    fn op(&mut self, opcode: &Opcode<'_>) -> Result<Op> {
        Ok(match (opcode.name, &opcode.modifiers[..], &opcode.types[..]) {
            ("ret" | "exit", [], []) => Op::Exit,
            ("trap", [], []) => Op::Trap,
            ("bra", [] | ["uni"], []) => {
                self.branches.push((self.entry.code.len(), self.tokens.take()));
                Op::Branch(0)
            }
            ("membar" | "fence", _, []) => Op::Fence,
            ("ld" | "st" | "atom" | "red", _, &[ty]) => self.memory(opcode, ty)?,
            ("bar" | "barrier", ["sync", ..] | ["red", ..], _) => self.barrier(opcode)?,
            ("bar" | "shfl" | "vote" | "match" | "redux", ..) => {
                let exchange = self.exchange(opcode)?;
                Op::Exchange(self.value()?, exchange)
            }
            ("activemask", [], [_]) => Op::Special(self.target()?, Special::ActiveMask),
            ("mov" | "not", [], [Type::Pred]) => {
                let (to, from) = (self.predicate()?, self.predicate()?);
                let from = if opcode.name == "not" { from.not() } else { from };
                Op::Logic { logic: AND, to, from: [from, Pred::TRUE] }
            }
            (name, [], [Type::Pred]) => {
                let logic = opcode.need(logic(name))?;
                Op::Logic {
                    logic,
                    to: self.predicate()?,
                    from: [self.predicate()?, self.predicate()?],
                }
            }
            ("mov", [], &[ty]) => self.mov(ty)?,
            ("cvta", ["to", name] | [name], [Type::Unsigned(64)]) => {
                self.convert_address(opcode.need(space(name))?, opcode.modifiers.len() == 2)?
            }
            ("selp", [], [_]) => Op::Select {
                to: self.target()?,
                from: [self.value()?, self.value()?],
                first: self.predicate()?,
            },
            ("setp", [test, rest @ ..], &[ty]) if rest.len() < 2 => {
                let compare = opcode.need(arithmetic::compare(test, ty))?;
                let logic = opcode.need(logic(rest.first().unwrap_or(&"and")))?;
                let to = [self.predicate()?, self.second_result()?];
                let from = [self.value()?, self.value()?];
                let with = if rest.is_empty() { Pred::TRUE } else { self.predicate()? };
                Op::Compare { compare, to, from, logic, with }
            }
            (name, modifiers, types) => {
                let (compute, operands) =
                    opcode.need(arithmetic::compute(name, modifiers, types))?;
                let mut regs = [self.target()?; 5];
                for reg in &mut regs[1..=operands] {
                    *reg = self.value()?;
                }
                Op::Compute(compute, regs)
            }
        })
    }

    fn mov(&mut self, ty: Type) -> Result<Op> {
        let to = self.target()?;
        if let Some(special) = special(self.tokens.peek()) {
            self.tokens.take();
            return Ok(Op::Special(to, special));
        }
        if self.tokens.peek() == "{" {
            let ([low, high, ..], half) =
                (self.vector(2, Self::value)?, self.constant(ty.bytes() as u64 * 4));
            return Ok(Op::Compute(arithmetic::PACK, [to, low, high, half, to]));
        }
        Ok(Op::Compute(COPY, [to, self.value()?, to, to, to]))
    }

    fn unpack(&mut self, ty: Type) -> Result<Vec<Op>> {
        let ([low, high, ..], from) = (self.vector(2, Self::target)?, self.value()?);
        let half = self.constant(ty.bytes() as u64 * 4);
        let high = Op::Compute(arithmetic::SHIFT_RIGHT, [high, from, half, from, from]);
        Ok(vec![Op::Compute(COPY, [low, from, from, from, from]), high])
    }

    fn convert_address(&mut self, space: Space, from_generic: bool) -> Result<Op> {
        let window = match space {
            Space::Generic | Space::Global => 0,
            Space::Shared => SHARED_WINDOW,
            Space::Local => LOCAL_WINDOW,
            Space::Param => PARAM_WINDOW,
        };
        let shift = self.constant(if from_generic { window.wrapping_neg() } else { window });
        Ok(Op::Compute(arithmetic::ADD, [self.target()?, self.value()?, shift, shift, shift]))
    }

    fn memory(&mut self, opcode: &Opcode<'_>, element: Type) -> Result<Op> {
        let atomic = matches!(opcode.name, "atom" | "red");
        let order = if atomic { Order::Strong } else { Order::Plain };
        let mut access =
            Access { space: Space::Generic, order, base: Reg::SINK, offset: 0, element, count: 1 };
        let mut update = None;
        for &modifier in &opcode.modifiers {
            match modifier {
                "v2" if !atomic => access.count = 2,
                "v4" if !atomic && element.bytes() <= 4 => access.count = 4,
                "nc" => access.order = Order::ReadOnly,
                "volatile" | "relaxed" => access.order = Order::Strong,
                // Scopes, and hints for the caches.
                "gpu" | "sys" | "weak" | "ca" | "cg" | "cs" | "lu" | "cv" | "wb" | "wt" => {}
                _ if modifier.starts_with("L1::") || modifier.starts_with("L2::") => {}
                _ => match space(modifier) {
                    Some(space) => access.space = space,
                    None if atomic => {
                        update = Some(opcode.need(arithmetic::update(modifier, element))?)
                    }
                    None => return Err(opcode.lacking()),
                },
            }
        }
        let results = match opcode.name {
            "ld" | "atom" => self.vector(access.count, Self::target)?,
            _ => [Reg::SINK; 4],
        };
        (access.base, access.offset) = self.address()?;
        Ok(match opcode.name {
            "ld" => Op::Load(access, results),
            "st" => Op::Store(access, self.vector(access.count, Self::value)?),
            _ => {
                let first = self.value()?;
                let second = if opcode.modifiers.contains(&"cas") { self.value()? } else { first };
                Op::Atomic {
                    access,
                    update: opcode.need(update)?,
                    to: results[0],
                    from: [first, second],
                }
            }
        })
    }

    /// Barrier 0, for the whole block.
    fn barrier(&mut self, opcode: &Opcode<'_>) -> Result<Op> {
        let zero = |scope: &mut Self| {
            scope.tokens.expect("0")?;
            scope.tokens.eat(",");
            Ok::<_, String>(())
        };
        let vote = |scope: &mut Self| zero(scope).and_then(|()| scope.predicate());
        Ok(Op::Barrier(
            match opcode.modifiers.strip_suffix(&["aligned"]).unwrap_or(&opcode.modifiers) {
                ["sync"] => zero(self).map(|()| None)?,
                ["red", "popc"] => Some(BarrierVote::Count(self.target()?, vote(self)?)),
                ["red", "or"] => Some(BarrierVote::Any(self.predicate()?, vote(self)?)),
                ["red", "and"] => Some(BarrierVote::All(self.predicate()?, vote(self)?)),
                _ => return Err(opcode.lacking()),
            },
        ))
    }

    /// A warp-wide instruction, up to its last operand, the mask.
    fn exchange(&mut self, opcode: &Opcode<'_>) -> Result<Exchange> {
        Ok(match (opcode.name, &opcode.modifiers[..], &opcode.types[..]) {
            ("bar", ["warp", "sync"], []) => Exchange::Sync,
            ("shfl", ["sync", mode], [Type::Unsigned(32)]) => Exchange::Shuffle {
                mode: match *mode {
                    "up" => Shuffle::Up,
                    "down" => Shuffle::Down,
                    "bfly" => Shuffle::Butterfly,
                    "idx" => Shuffle::Index,
                    _ => return Err(opcode.lacking()),
                },
                to: self.target()?,
                in_range: self.second_result()?,
                from: [self.value()?, self.value()?, self.value()?],
            },
            ("vote", ["sync", "ballot"], _) => Exchange::Ballot(self.target()?, self.predicate()?),
            ("vote", ["sync", mode], [Type::Pred]) => {
                let decide: fn(u32, u32) -> bool = match *mode {
                    "any" => |yes, _| yes != 0,
                    "all" => |yes, voters| yes == voters,
                    "uni" => |yes, voters| yes == voters || yes == 0,
                    _ => return Err(opcode.lacking()),
                };
                Exchange::Vote(decide, self.predicate()?, self.predicate()?)
            }
            ("match", ["any", "sync"], [ty]) => Exchange::MatchAny {
                to: self.target()?,
                from: self.value()?,
                bits: u64::MAX >> (64 - 8 * ty.bytes()),
            },
            ("redux", ["sync", name], &[ty]) => Exchange::Reduce(
                opcode.need(arithmetic::update(name, ty))?,
                self.target()?,
                self.value()?,
            ),
            _ => return Err(opcode.lacking()),
        })
    }
}
