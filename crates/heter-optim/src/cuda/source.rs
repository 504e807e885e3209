//! Writes a traced rule as CUDA C++.

use std::fmt::{self, Display, Formatter};

use crate::program::{Let, Op, Operand, Program, Step};
use crate::{Error, Optimizer, Spec};

/// The built-in rules' sources are committed, and are recognised by their whole text.
const HEADER: &str = "// Generated from a traced rule by `cargo xtask ptx`. Do not edit.";

/// The source of `struct Rule`, whose `update(row, hyper, row_state)` does what the rule does.
///
/// The kernel supplies `row`, with `sum(term)`, `store(step, row_state)` and `dim()`, and so owns all
/// loops and memory. Nothing is stored before the end, so that an overflow can leave the row alone:
/// a sum repeats the element steps that came before it. The text depends neither on the row's width
/// nor on the values of hyperparameters, and no multiply-add in it can be fused.
///
/// # Errors
/// [`Error::MalformedRule`] if the rule could not be traced.
pub fn cuda_source(optimizer: &Optimizer) -> Result<String, Error> {
    Ok(CudaSource { spec: &optimizer.spec, program: optimizer.program()? }.to_string())
}

struct CudaSource<'a> {
    spec: &'a Spec,
    program: &'a Program,
}

impl Display for CudaSource<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Spec { values, per_element, per_row, .. } = self.spec;
        writeln!(f, "{HEADER}\nstruct Rule {{")?;
        writeln!(f, "  static constexpr int HYPERS = {};", values.len())?;
        writeln!(f, "  static constexpr int ELEMENT_STATES = {};", per_element.len())?;
        writeln!(f, "  static constexpr int ROW_STATES = {};", per_row.len())?;
        writeln!(f, "  template <class Row>")?;
        write!(f, "  static __device__ __forceinline__ void ")?;
        writeln!(f, "update(Row& row, const float* hyper, float* row_state) {{")?;
        // Inputs are copied first, so that the order of the stores does not matter.
        for at in 0..per_row.len() {
            writeln!(f, "    const float {} = row_state[{at}];", Operand::RowState(at))?;
        }
        let mut loops = 0;
        for step in &self.program.steps {
            self.write_step(f, step, loops)?;
            loops += usize::from(matches!(step, Step::Each { .. }));
        }
        for (at, value) in self.program.row_state.iter().enumerate() {
            writeln!(f, "    row_state[{at}] = {value};")?;
        }
        writeln!(f, "    row.store([&](float& weight, float g, float* state) {{")?;
        write_loops(f, loops)?;
        writeln!(f, "    }}, row_state);\n  }}\n}};")
    }
}

impl CudaSource<'_> {
    /// Writes a step that follows this many `loops` over the elements.
    fn write_step(&self, f: &mut Formatter<'_>, step: &Step, loops: usize) -> fmt::Result {
        match step {
            Step::Let(line) => writeln!(f, "    {line}"),
            Step::Sum { value, body, term } => {
                write!(f, "    const float {} = ", Operand::Value(*value))?;
                writeln!(f, "row.sum([&](float weight, float g, float* state) {{")?;
                write_loops(f, loops)?;
                self.write_body(f, body)?;
                writeln!(f, "      return {term};\n    }});")
            }
            Step::Each { body, weight, state } => {
                writeln!(
                    f,
                    "    const auto each{loops} = [&](float& weight, float g, float* state) {{"
                )?;
                self.write_body(f, body)?;
                for (at, value) in state.iter().enumerate() {
                    writeln!(f, "      state[{at}] = {value};")?;
                }
                writeln!(f, "      weight = {weight};\n    }};")
            }
        }
    }

    fn write_body(&self, f: &mut Formatter<'_>, body: &[Let]) -> fmt::Result {
        writeln!(f, "      const float w = weight;")?;
        for at in 0..self.spec.per_element.len() {
            writeln!(f, "      const float {} = state[{at}];", Operand::ElementState(at))?;
        }
        body.iter().try_for_each(|line| writeln!(f, "      {line}"))
    }
}

/// Applies the first `loops` element steps to the element at hand.
fn write_loops(f: &mut Formatter<'_>, loops: usize) -> fmt::Result {
    (0..loops).try_for_each(|number| writeln!(f, "      each{number}(weight, g, state);"))
}

impl Display for Let {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "const float {} = ", Operand::Value(self.value))?;
        match self.op {
            Op::Add(a, b) => write!(f, "__fadd_rn({a}, {b});"),
            Op::Sub(a, b) => write!(f, "__fsub_rn({a}, {b});"),
            Op::Mul(a, b) => write!(f, "__fmul_rn({a}, {b});"),
            Op::Div(a, b) => write!(f, "__fdiv_rn({a}, {b});"),
            Op::Neg(a) => write!(f, "-{a};"),
            Op::Sqrt(a) => write!(f, "__fsqrt_rn({a});"),
            Op::Abs(a) => write!(f, "fabsf({a});"),
            Op::Select { a, b, then, otherwise } => write!(f, "{a} < {b} ? {then} : {otherwise};"),
        }
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constant(value) => write!(f, "__uint_as_float({:#010x}u)", value.to_bits()),
            Self::Hyper(at) => write!(f, "hyper[{at}]"),
            Self::RowState(at) => write!(f, "r{at}"),
            Self::Dim => f.write_str("row.dim()"),
            Self::Weight => f.write_str("w"),
            Self::Grad => f.write_str("g"),
            Self::ElementState(at) => write!(f, "e{at}"),
            Self::Value(value) => write!(f, "t{value}"),
        }
    }
}
