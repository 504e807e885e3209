//! The declarations of a module and of its kernels.

use std::collections::HashMap;
use std::sync::Arc;

use super::lexer::{Result, Tokens};
use super::scope::{Outer, Scope};
use super::{Constant, Entry, Instruction, Op, Pred, Program, Type};
use crate::fault::{Fault, fault};

const MAX_PARAM_BYTES: usize = 4096;
const MAX_VARIABLE_BYTES: u64 = 1 << 30;

pub(crate) fn parse(source: &Arc<str>) -> Result<Program, Fault> {
    let mut tokens = Tokens::new(source);
    module(&mut tokens, source)
        .map_err(|problem| fault!(InvalidPtx, "line {}: {problem}", tokens.line))
}

fn module(tokens: &mut Tokens<'_>, source: &Arc<str>) -> Result<Program> {
    let mut program = Program { entries: Vec::new(), globals: Vec::new() };
    let mut outer = HashMap::new();
    loop {
        match tokens.take() {
            "" => return Ok(program),
            ".version" | ".target" => _ = tokens.take(),
            ".address_size" => tokens.expect("64")?,
            ".visible" | ".weak" | ".extern" => {}
            ".shared" => {
                let variable = Variable::parse(tokens)?;
                tokens.expect(";")?;
                outer.insert(variable.name, Outer::Shared(variable.bytes));
            }
            ".global" | ".const" => {
                let variable = Variable::parse(tokens)?;
                outer.insert(variable.name, Outer::Global(program.globals.len()));
                program.globals.push(variable.contents(tokens)?);
            }
            ".entry" => {
                let entry = Entry {
                    name: tokens.take().into(),
                    source: source.clone(),
                    ..Entry::default()
                };
                program.entries.push(Arc::new(Scope::new(tokens, &outer, entry).kernel()?));
            }
            other => return Err(format!("the stand-in lacks `{other}`")),
        }
    }
}

struct Variable<'a> {
    name: &'a str,
    element: Type,
    align: usize,
    /// `None` for an array without a size.
    bytes: Option<usize>,
}

fn type_of(token: &str) -> Result<Type> {
    token
        .strip_prefix('.')
        .and_then(Type::named)
        .ok_or_else(|| format!("the stand-in lacks the type `{token}`"))
}

impl<'a> Variable<'a> {
    fn parse(tokens: &mut Tokens<'a>) -> Result<Self> {
        let size = |tokens: &mut Tokens<'_>| match tokens.number()? {
            size @ 1..=MAX_VARIABLE_BYTES => Ok(size as usize),
            size => Err(format!("{size} is no size")),
        };
        let align = tokens.eat(".align").then(|| size(tokens)).transpose()?;
        let (element, name) = (type_of(tokens.take())?, tokens.take());
        let mut count = Some(1);
        if tokens.eat("[") {
            count = (tokens.peek() != "]").then(|| size(tokens)).transpose()?;
            tokens.expect("]")?;
        }
        let bytes = count.map(|count| count * element.bytes());
        Ok(Self { name, element, align: align.unwrap_or(element.bytes()), bytes })
    }

    fn contents(&self, tokens: &mut Tokens<'_>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if tokens.eat("=") {
            tokens.eat("{");
            while tokens.at_number() {
                bytes.extend(&tokens.number()?.to_le_bytes()[..self.element.bytes()]);
                tokens.eat(",");
            }
            tokens.eat("}");
        }
        bytes.resize(self.bytes.unwrap_or(bytes.len()), 0);
        tokens.expect(";").map(|()| bytes)
    }
}

impl Scope<'_, '_> {
    fn kernel(mut self) -> Result<Entry> {
        self.tokens.expect("(")?;
        while self.tokens.eat(".param") {
            self.entry.param_bytes = self.place_after(self.entry.param_bytes)?;
            self.tokens.eat(",");
        }
        self.tokens.expect(")")?;
        if self.entry.param_bytes > MAX_PARAM_BYTES {
            return Err(format!("the parameters take more than {MAX_PARAM_BYTES} bytes"));
        }
        while !self.tokens.eat("{") {
            let (directive, mut product) = (self.tokens.take(), self.tokens.number()?);
            while self.tokens.eat(",") {
                product = product.saturating_mul(self.tokens.number()?);
            }
            match directive {
                ".maxntid" => self.entry.max_threads = u32::try_from(product).ok(),
                ".minnctapersm" | ".maxnreg" => {}
                other => return Err(format!("the stand-in lacks `{other}`")),
            }
        }
        self.body()?;
        Ok(self.entry)
    }

    /// Declares a variable at the first aligned offset from `used`, and gives its end.
    fn place_after(&mut self, used: usize) -> Result<usize> {
        let variable = Variable::parse(self.tokens)?;
        let offset = used.next_multiple_of(variable.align);
        self.declare_address(variable.name, Constant::Bits(offset as u64));
        Ok(offset + variable.bytes.ok_or("the array has no size")?)
    }

    fn body(&mut self) -> Result<()> {
        let (mut depth, mut labels) = (1, HashMap::new());
        while depth > 0 {
            match self.tokens.take() {
                "" => return Err("the kernel does not end".into()),
                "{" => depth += 1,
                "}" => depth -= 1,
                label if self.tokens.eat(":") => {
                    if labels.insert(label, self.entry.code.len() as u32).is_some() {
                        return Err(format!("the label `{label}` occurs twice"));
                    }
                }
                first => {
                    self.statement(first)?;
                    self.tokens.expect(";")?;
                }
            }
        }
        self.entry.code.push(Instruction {
            guard: Pred::TRUE,
            op: Op::Exit,
            line: self.tokens.line,
        });
        for (at, label) in self.branches.drain(..) {
            let target = labels.get(label).ok_or_else(|| format!("there is no label `{label}`"))?;
            self.entry.code[at].op = Op::Branch(*target);
        }
        Ok(())
    }

    fn statement(&mut self, first: &str) -> Result<()> {
        match first {
            ".reg" => self.registers()?,
            ".local" => self.entry.local_bytes = self.place_after(self.entry.local_bytes)?,
            ".shared" => {
                let variable = Variable::parse(self.tokens)?;
                self.declare_shared(variable.name, variable.bytes);
            }
            "@" => {
                let (guard, opcode) = (self.predicate()?, self.tokens.take());
                self.instruction(guard, opcode)?;
            }
            opcode => self.instruction(Pred::TRUE, opcode)?,
        }
        Ok(())
    }

    fn registers(&mut self) -> Result<()> {
        let ty = type_of(self.tokens.take())?;
        loop {
            let name = self.tokens.take();
            if self.tokens.eat("<") {
                let count = self.tokens.number()?;
                self.tokens.expect(">")?;
                self.declare_family(name, ty, count);
            } else {
                self.declare_register(name, ty);
            }
            if !self.tokens.eat(",") {
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::parse;

    fn check(body: &str) -> Result<usize, String> {
        let source = format!(".entry k() {{\n.reg .b32 %r<2>; // two\n.reg .pred %p;\n{body}\n}}");
        let program = parse(&source.into()).map_err(|fault| fault.message)?;
        Ok(program.entries[0].code.len())
    }

    #[test]
    fn what_the_stand_in_lacks_is_refused_with_its_line() {
        assert_eq!(check("top: add.s32 %r0, %r1, -1; @!%p bra top;"), Ok(3));
        for (body, problem) in [
            ("wgmma.fence.sync.aligned;", "line 4: the stand-in lacks `wgmma.fence.sync.aligned`"),
            ("add.sat.s32 %r0, %r0, %r1;", "line 4: the stand-in lacks `add.sat.s32`"),
            ("add.rz.f32 %r0, %r0, %r1;", "line 4: the stand-in lacks `add.rz.f32`"),
            ("ld.mmio.u32 %r0, [%r1];", "line 4: the stand-in lacks `ld.mmio.u32`"),
            ("add.s32 %r0, %r1, %r2;", "line 4: `%r2` is not declared"),
            ("add.s32 1, %r1, %r1;", "line 4: the result is not a register"),
            ("add.s32 %r0, %r1, %r1, %r1;", "line 4: expected `;`, found `%r1`"),
            ("bra nowhere;", "line 5: there is no label `nowhere`"),
            ("{", "line 5: the kernel does not end"),
        ] {
            assert_eq!(check(body), Err(problem.into()));
        }
    }
}
