//! Writes a program as CUDA C++. Only its numbers reach the source, and none of its names.

use std::fmt::{self, Display, Formatter};

use crate::program::{Id, Level, Op, Program};
use crate::{Error, Optimizer};

/// The built-in rules' sources are committed, and are recognised by their whole text.
const HEADER: &str = "// Generated from a traced rule by `cargo xtask ptx`. Do not edit.";

/// The source of `struct Rule`, whose `update(row, hyper, row_state)` does what the rule does.
///
/// The kernel supplies `row`, with `sum(term)`, `store(step, row_state)` and `dim()`, and so owns all
/// loops and memory. Nothing is stored before the end, so that an overflow can leave the row alone:
/// each loop computes all that it needs of an element. The text depends neither on the row's width
/// nor on the values of hyperparameters, and no multiply-add in it can be fused.
///
/// # Errors
/// [`Error::MalformedRule`] if the rule could not be traced.
pub fn cuda_source(optimizer: &Optimizer) -> Result<String, Error> {
    Ok(CudaSource(optimizer.program()?).to_string())
}

struct CudaSource<'a>(&'a Program);

impl Display for CudaSource<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Program { spec, levels, .. } = self.0;
        writeln!(f, "{HEADER}\nstruct Rule {{")?;
        writeln!(f, "  static constexpr int HYPERS = {};", spec.hyperparameters.len())?;
        writeln!(f, "  static constexpr int ELEMENT_STATES = {};", spec.per_element.len())?;
        writeln!(f, "  static constexpr int ROW_STATES = {};", spec.per_row.len())?;
        writeln!(f, "  template <class Row>")?;
        write!(f, "  static __device__ __forceinline__ void ")?;
        writeln!(f, "update(Row& row, const float* hyper, float* row_state) {{")?;
        for id in (0..levels.len()).filter(|&id| levels[id] != Level::Element) {
            self.define(f, "    ", id)?;
        }
        for (at, result) in self.0.row_results().iter().enumerate() {
            writeln!(f, "    row_state[{at}] = t{result};")?;
        }
        writeln!(f, "    row.store([&](float& weight, float g, float* state) {{")?;
        let results = self.0.element_results();
        self.0.element_ops(results).try_for_each(|id| self.define(f, "      ", id))?;
        for (at, result) in results[1..].iter().enumerate() {
            writeln!(f, "      state[{at}] = t{result};")?;
        }
        writeln!(f, "      weight = t{};\n    }}, row_state);\n  }}\n}};", results[0])
    }
}

impl CudaSource<'_> {
    fn define(&self, f: &mut Formatter<'_>, indent: &str, id: Id) -> fmt::Result {
        write!(f, "{indent}const float t{id} = ")?;
        match self.0.ops[id] {
            Op::Constant(value) => write!(f, "__uint_as_float({:#010x}u)", value.value().to_bits()),
            Op::Hyper(at) => write!(f, "hyper[{at}]"),
            Op::Dim => f.write_str("row.dim()"),
            Op::RowState(at) => write!(f, "row_state[{at}]"),
            Op::Weight => f.write_str("weight"),
            Op::Grad => f.write_str("g"),
            Op::ElementState(at) => write!(f, "state[{at}]"),
            Op::Neg(a) => write!(f, "-t{a}"),
            Op::Sqrt(a) => write!(f, "__fsqrt_rn(t{a})"),
            Op::Abs(a) => write!(f, "fabsf(t{a})"),
            Op::Sum(term) => {
                writeln!(f, "row.sum([&](float weight, float g, float* state) {{")?;
                self.0.element_ops(&[term]).try_for_each(|id| self.define(f, "      ", id))?;
                write!(f, "      return t{term};\n    }})")
            }
            Op::Add([a, b]) => write!(f, "__fadd_rn(t{a}, t{b})"),
            Op::Sub([a, b]) => write!(f, "__fsub_rn(t{a}, t{b})"),
            Op::Mul([a, b]) => write!(f, "__fmul_rn(t{a}, t{b})"),
            Op::Div([a, b]) => write!(f, "__fdiv_rn(t{a}, t{b})"),
            Op::IfLess([a, b, x, y]) => write!(f, "t{a} < t{b} ? t{x} : t{y}"),
            Op::IfAtMost([a, b, x, y]) => write!(f, "t{a} <= t{b} ? t{x} : t{y}"),
            Op::IfEqual([a, b, x, y]) => write!(f, "t{a} == t{b} ? t{x} : t{y}"),
        }?;
        f.write_str(";\n")
    }
}
