//! What each arithmetic instruction does to one lane.
//!
//! A register holds 64 bits whatever its type, and an instruction reads only as many as its own
//! type has. Each closure here becomes a loop over the warp, with a function pointer of its own.

use super::{Compare, Compute, Type, Update};
use crate::machine::lanes_where;

/// A value in the low bits of a register.
trait Value: Copy {
    fn of(bits: u64) -> Self;
    fn bits(self) -> u64;
}

macro_rules! integer_values {
    ($($ty:ty),*) => {$(
        impl Value for $ty {
            fn of(bits: u64) -> Self {
                bits as Self
            }
            fn bits(self) -> u64 {
                self as u64
            }
        }
    )*};
}
integer_values!(u8, i8, u16, i16, u32, i32, u64, i64);

impl Value for f32 {
    fn of(bits: u64) -> Self {
        Self::from_bits(bits as u32)
    }
    fn bits(self) -> u64 {
        self.to_bits().into()
    }
}

impl Value for f64 {
    fn of(bits: u64) -> Self {
        Self::from_bits(bits)
    }
    fn bits(self) -> u64 {
        self.to_bits()
    }
}

/// An instruction and its number of operands, from what it does to one lane.
macro_rules! lane {
    (|$($name:ident: $ty:ty),*| $body:expr) => {{
        const OPERANDS: usize = [$(stringify!($name)),*].len();
        let compute: Compute = |registers, regs, lanes| {
            registers.compute(regs, lanes, |[$($name),*]: [u64; OPERANDS]| {
                $(let $name = <$ty>::of($name);)*
                Value::bits($body)
            });
        };
        (compute, OPERANDS)
    }};
}

/// `Some($body)`, with `$alias` standing for the Rust type of `$ty`, if that is among those listed.
macro_rules! typed {
    ($ty:expr, $alias:ident in [$($pattern:pat => $rust:ty),*], $body:expr) => {
        match $ty {
            $($pattern => {
                type $alias = $rust;
                Some($body)
            })*
            _ => None,
        }
    };
}

macro_rules! integers {
    ($ty:expr, $alias:ident, $body:expr) => {
        typed!($ty, $alias in [
            Type::Unsigned(16) => u16, Type::Signed(16) => i16, Type::Unsigned(32) => u32,
            Type::Signed(32) => i32, Type::Unsigned(64) => u64, Type::Signed(64) => i64
        ], $body)
    };
}

macro_rules! words {
    ($ty:expr, $alias:ident, $body:expr) => {
        typed!($ty, $alias in [
            Type::Unsigned(32) => u32, Type::Signed(32) => i32,
            Type::Unsigned(64) => u64, Type::Signed(64) => i64
        ], $body)
    };
}

macro_rules! floats {
    ($ty:expr, $alias:ident, $body:expr) => {
        typed!($ty, $alias in [Type::F32 => f32, Type::F64 => f64], $body)
    };
}

pub(super) const COPY: Compute = lane!(|a: u64| a).0;
pub(super) const ADD: Compute = lane!(|a: u64, b: u64| a.wrapping_add(b)).0;
pub(super) const SHIFT_RIGHT: Compute = lane!(|a: u64, by: u32| a.unbounded_shr(by)).0;
pub(super) const PACK: Compute =
    lane!(|low: u64, high: u64, half: u32| low & ones(half) | high << half).0;

fn ones(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}

pub(super) fn compute(name: &str, modifiers: &[&str], types: &[Type]) -> Option<(Compute, usize)> {
    match *types {
        [to, from] if name == "cvt" => convert(modifiers, to, from),
        [ty @ (Type::F32 | Type::F64)] => float(name, modifiers, ty),
        [ty] => integer(name, modifiers, ty).or_else(|| bitwise(name, modifiers, ty)),
        _ => None,
    }
}

/// The low bits of a sum or a product do not depend on the operands' high bits, so one function
/// serves every width.
fn integer(name: &str, modifiers: &[&str], ty: Type) -> Option<(Compute, usize)> {
    match (name, modifiers) {
        ("add", []) => Some((ADD, 2)),
        ("sub", []) => Some(lane!(|a: u64, b: u64| a.wrapping_sub(b))),
        ("neg", []) => Some(lane!(|a: u64| a.wrapping_neg())),
        ("mul", ["lo"]) => Some(lane!(|a: u64, b: u64| a.wrapping_mul(b))),
        ("mad", ["lo"]) => Some(lane!(|a: u64, b: u64, c: u64| a.wrapping_mul(b).wrapping_add(c))),
        ("mul", ["wide"]) => integers!(ty, T, lane!(|a: T, b: T| a.bits().wrapping_mul(b.bits()))),
        ("mad", ["wide"]) => integers!(
            ty,
            T,
            lane!(|a: T, b: T, c: u64| a.bits().wrapping_mul(b.bits()).wrapping_add(c))
        ),
        ("mul", ["hi"]) => integers!(
            ty,
            T,
            lane!(|a: T, b: T| (i128::from(a).wrapping_mul(b.into()) >> T::BITS) as T)
        ),
        // PTX leaves the result of a division by zero open, and does not trap.
        ("div", []) => {
            integers!(ty, T, lane!(|a: T, b: T| if b == 0 { !0 } else { a.wrapping_div(b) }))
        }
        ("rem", []) => {
            integers!(ty, T, lane!(|a: T, b: T| if b == 0 { !0 } else { a.wrapping_rem(b) }))
        }
        ("min", []) => integers!(ty, T, lane!(|a: T, b: T| a.min(b))),
        ("max", []) => integers!(ty, T, lane!(|a: T, b: T| a.max(b))),
        ("abs", []) => integers!(ty, T, lane!(|a: T| (a.bits() as i64).wrapping_abs())),
        _ => None,
    }
}

fn bitwise(name: &str, modifiers: &[&str], ty: Type) -> Option<(Compute, usize)> {
    let word = ty == Type::Unsigned(32);
    match (name, modifiers) {
        ("and", []) => Some(lane!(|a: u64, b: u64| a & b)),
        ("or", []) => Some(lane!(|a: u64, b: u64| a | b)),
        ("xor", []) => Some(lane!(|a: u64, b: u64| a ^ b)),
        ("not", []) => Some(lane!(|a: u64| !a)),
        ("shl", []) => Some(lane!(|a: u64, by: u32| a.unbounded_shl(by))),
        ("shr", []) => integers!(ty, T, lane!(|a: T, by: u32| a.unbounded_shr(by))),
        ("popc", []) => words!(ty, T, lane!(|a: T| a.count_ones())),
        ("clz", []) => words!(ty, T, lane!(|a: T| a.leading_zeros())),
        ("brev", []) => words!(ty, T, lane!(|a: T| a.reverse_bits())),
        ("bfind", _) if matches!(ty, Type::Signed(_)) => None,
        ("bfind", []) => words!(ty, T, lane!(|a: T| a.checked_ilog2().unwrap_or(u32::MAX))),
        ("bfind", ["shiftamt"]) => {
            words!(ty, T, lane!(|a: T| if a == 0 { u32::MAX } else { a.leading_zeros() }))
        }
        ("bfe", []) => words!(
            ty,
            T,
            lane!(|a: T, at: u8, len: u8| {
                let spare = T::BITS.saturating_sub(len.into());
                a.unbounded_shr(at.into()).unbounded_shl(spare).unbounded_shr(spare)
            })
        ),
        ("bfi", []) => Some(lane!(|field: u64, into: u64, at: u8, len: u8| {
            let mask = ones(len.into()).unbounded_shl(at.into());
            into & !mask | field.unbounded_shl(at.into()) & mask
        })),
        ("prmt", []) if word => {
            Some(lane!(|a: u32, b: u32, picks: u32| permute(join(a, b), picks)))
        }
        ("shf", ["l", "wrap"]) if word => {
            Some(lane!(|a: u32, b: u32, by: u32| join(a, b) << (by % 32) >> 32))
        }
        ("shf", ["l", "clamp"]) if word => {
            Some(lane!(|a: u32, b: u32, by: u32| join(a, b) << by.min(32) >> 32))
        }
        ("shf", ["r", "wrap"]) if word => {
            Some(lane!(|a: u32, b: u32, by: u32| join(a, b) >> (by % 32)))
        }
        ("shf", ["r", "clamp"]) if word => {
            Some(lane!(|a: u32, b: u32, by: u32| join(a, b) >> by.min(32)))
        }
        _ => None,
    }
}

fn join(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn permute(bytes: u64, picks: u32) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|i| {
        let pick = picks >> (4 * i);
        let byte = bytes.to_le_bytes()[pick as usize % 8];
        if pick & 8 == 0 { byte } else { (byte.cast_signed() >> 7).cast_unsigned() }
    }))
}

/// Only the instructions whose result IEEE 754 fixes. An approximate one would differ from a GPU's.
fn float(name: &str, modifiers: &[&str], ty: Type) -> Option<(Compute, usize)> {
    match (name, modifiers) {
        ("add", [] | ["rn"]) => floats!(ty, T, lane!(|a: T, b: T| a + b)),
        ("sub", [] | ["rn"]) => floats!(ty, T, lane!(|a: T, b: T| a - b)),
        ("mul", [] | ["rn"]) => floats!(ty, T, lane!(|a: T, b: T| a * b)),
        ("div", ["rn"]) => floats!(ty, T, lane!(|a: T, b: T| a / b)),
        ("fma" | "mad", ["rn"]) => floats!(ty, T, lane!(|a: T, b: T, c: T| a.mul_add(b, c))),
        ("rcp", ["rn"]) => floats!(ty, T, lane!(|a: T| a.recip())),
        ("sqrt", ["rn"]) => floats!(ty, T, lane!(|a: T| a.sqrt())),
        ("neg", []) => floats!(ty, T, lane!(|a: T| -a)),
        ("abs", []) => floats!(ty, T, lane!(|a: T| a.abs())),
        ("copysign", []) => floats!(ty, T, lane!(|sign: T, a: T| a.copysign(sign))),
        // A NaN loses to a number, and -0 is below +0.
        ("min", []) => floats!(
            ty,
            T,
            lane!(|a: T, b: T| if a == b { T::of(a.bits() | b.bits()) } else { a.min(b) })
        ),
        ("max", []) => floats!(
            ty,
            T,
            lane!(|a: T, b: T| if a == b { T::of(a.bits() & b.bits()) } else { a.max(b) })
        ),
        _ => None,
    }
}

#[allow(clippy::unnecessary_cast, reason = "one expression serves every pair of types")]
fn convert(modifiers: &[&str], to: Type, from: Type) -> Option<(Compute, usize)> {
    macro_rules! rounded {
        ($round:ident) => {
            floats!(
                from,
                F,
                if to == from {
                    Some(lane!(|a: F| a.$round()))
                } else {
                    words!(to, T, lane!(|a: F| a.$round() as T))
                }
            )?
        };
    }
    let is_float = |ty| matches!(ty, Type::F32 | Type::F64);
    match (modifiers, to, from) {
        ([], Type::F64, Type::F32) => Some(lane!(|a: f32| f64::from(a))),
        (["rn"], Type::F32, Type::F64) => Some(lane!(|a: f64| a as f32)),
        (["rn"], ..) => floats!(to, F, integers!(from, T, lane!(|a: T| a as F)))?,
        (["rzi"], ..) => rounded!(trunc),
        (["rni"], ..) => rounded!(round_ties_even),
        (["rmi"], ..) => rounded!(floor),
        (["rpi"], ..) => rounded!(ceil),
        ([], ..) if !is_float(to) && !is_float(from) => {
            match if to.bytes() <= from.bytes() { to } else { from } {
                Type::Unsigned(8) => Some(lane!(|a: u8| a)),
                Type::Signed(8) => Some(lane!(|a: i8| a)),
                narrower => integers!(narrower, T, lane!(|a: T| a)),
            }
        }
        _ => None,
    }
}

pub(super) fn compare(test: &str, ty: Type) -> Option<Compare> {
    macro_rules! test {
        ($types:ident, |$a:ident, $b:ident| $body:expr) => {
            $types!(
                ty,
                T,
                (|a, b| lanes_where(|lane| {
                    let ($a, $b) = (T::of(a[lane]), T::of(b[lane]));
                    $body
                })) as Compare
            )
        };
    }
    match (test, matches!(ty, Type::F32 | Type::F64)) {
        ("eq", false) => test!(integers, |a, b| a == b),
        ("ne", false) => test!(integers, |a, b| a != b),
        ("lt" | "lo", false) => test!(integers, |a, b| a < b),
        ("le" | "ls", false) => test!(integers, |a, b| a <= b),
        ("gt" | "hi", false) => test!(integers, |a, b| a > b),
        ("ge" | "hs", false) => test!(integers, |a, b| a >= b),
        ("eq", _) => test!(floats, |a, b| a == b),
        ("ne", _) => test!(floats, |a, b| a != b && !a.is_nan() && !b.is_nan()),
        ("lt", _) => test!(floats, |a, b| a < b),
        ("le", _) => test!(floats, |a, b| a <= b),
        ("gt", _) => test!(floats, |a, b| a > b),
        ("ge", _) => test!(floats, |a, b| a >= b),
        ("equ", _) => test!(floats, |a, b| a == b || a.is_nan() || b.is_nan()),
        ("neu", _) => test!(floats, |a, b| a != b),
        ("ltu", _) => test!(floats, |a, b| a < b || a.is_nan() || b.is_nan()),
        ("leu", _) => test!(floats, |a, b| a <= b || a.is_nan() || b.is_nan()),
        ("gtu", _) => test!(floats, |a, b| a > b || a.is_nan() || b.is_nan()),
        ("geu", _) => test!(floats, |a, b| a >= b || a.is_nan() || b.is_nan()),
        ("num", _) => test!(floats, |a, b| !a.is_nan() && !b.is_nan()),
        ("nan", _) => test!(floats, |a, b| a.is_nan() || b.is_nan()),
        _ => None,
    }
}

/// The integer atomics. Floating-point ones make a result depend on the schedule, and are refused.
pub(super) fn update(name: &str, ty: Type) -> Option<Update> {
    macro_rules! update {
        (|$old:ident, $a:ident, $b:ident| $body:expr) => {
            words!(
                ty,
                T,
                (|old, a, b| {
                    let ($old, $a, $b) = (T::of(old), T::of(a), T::of(b));
                    Value::bits($body)
                }) as Update
            )
        };
    }
    match name {
        "add" => update!(|old, a, _b| old.wrapping_add(a)),
        "min" => update!(|old, a, _b| old.min(a)),
        "max" => update!(|old, a, _b| old.max(a)),
        "and" => update!(|old, a, _b| old & a),
        "or" => update!(|old, a, _b| old | a),
        "xor" => update!(|old, a, _b| old ^ a),
        "exch" => update!(|_old, a, _b| a),
        "cas" => update!(|old, expected, new| if old == expected { new } else { old }),
        "inc" => update!(|old, limit, _b| if old >= limit { 0 } else { old + 1 }),
        "dec" => update!(|old, limit, _b| if old == 0 || old > limit { limit } else { old - 1 }),
        _ => None,
    }
}
