//! The interpreter against Rust's own arithmetic, on what NVRTC really emits.
//! The GPU bundle runs the same tests, which shows that a GPU agrees with both.

use heter_device::Grid;

use crate::{compile, run};

/// A CUDA expression, and what it must give.
type Case<In> = (&'static str, fn(In, In) -> u64);

/// Evaluates each expression of `a` and `b` on all pairs of `values`, which leave a warp part empty.
fn check_pairs<T: Copy + std::fmt::Debug>(
    read: &str,
    values: &[T],
    bits: fn(T) -> u64,
    cases: &[Case<T>],
) {
    let pairs: Vec<_> = values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b))).collect();
    let stores = cases
        .iter()
        .enumerate()
        .map(|(n, (expression, _))| format!("row[{n}] = (u64)({expression});"));
    let body =
        format!("u64* row = data + i * {}; {read} {}", cases.len(), stores.collect::<String>());
    let row =
        |&(a, b)| [bits(a), bits(b)].into_iter().chain(std::iter::repeat(0)).take(cases.len());
    let input: Vec<_> = pairs.iter().flat_map(row).collect();
    let output = run(&compile("u64", &body), Grid::new(1, pairs.len() as u32), &input, 0).unwrap();
    for (&(a, b), row) in pairs.iter().zip(output.chunks(cases.len())) {
        for (&(expression, expected), &found) in cases.iter().zip(row) {
            assert_eq!(found, expected(a, b), "{expression} of {a:?} and {b:?}");
        }
    }
}

#[test]
fn integer_arithmetic() {
    let values =
        [0, 1, 7, 33, 0x80, 0x8000_0000, 0xffff_ffff, 1 << 63, u64::MAX, 0x9e37_79b9_7f4a_7c15];
    let read = "const u64 a = row[0], b = row[1]; const u32 x = a, y = b;";
    check_pairs(
        read,
        &values,
        |value| value,
        &[
            ("a * b + ~a - b", |a, b| a.wrapping_mul(b).wrapping_add(!a).wrapping_sub(b)),
            ("x * y + 3 - y", |a, b| {
                (a as u32).wrapping_mul(b as u32).wrapping_add(3).wrapping_sub(b as u32).into()
            }),
            ("__umul64hi(a, b)", |a, b| ((u128::from(a) * u128::from(b)) >> 64) as u64),
            ("__mul64hi(a, b)", |a, b| {
                ((i128::from(a as i64) * i128::from(b as i64)) >> 64) as u64
            }),
            ("__umulhi(x, y)", |a, b| (u64::from(a as u32) * u64::from(b as u32)) >> 32),
            ("(i64)(int)x * (int)y", |a, b| (i64::from(a as i32) * i64::from(b as i32)) as u64),
            ("a / (b | 1) + x % (y | 1)", |a, b| {
                (a / (b | 1)).wrapping_add((a as u32 % (b as u32 | 1)).into())
            }),
            ("(int)x / (int)(y % 9 + 1)", |a, b| (a as i32 / (b as u32 % 9 + 1) as i32) as u64),
            ("min((int)x, (int)y)", |a, b| (a as i32).min(b as i32) as u64),
            ("max(a, b)", |a, b| a.max(b)),
            ("(u32)abs((int)x)", |a, _| (a as i32).unsigned_abs().into()),
            ("(x << y % 32) ^ (a >> y % 64)", |a, b| {
                u64::from((a as u32) << (b % 32)) ^ (a >> (b % 64))
            }),
            ("(int)x >> y % 32", |a, b| (a as i32 >> (b % 32)) as u64),
            ("a >> 13 & 0x7ff", |a, _| a >> 13 & 0x7ff),
            ("(int)(x << 3) >> 20", |a, _| ((a as i32) << 3 >> 20) as u64),
            ("(u64)x << 32 | y", |a, b| a << 32 | u64::from(b as u32)),
            ("x << 5 | x >> 27", |a, _| (a as u32).rotate_left(5).into()),
            ("a << 31 | a >> 33", |a, _| a.rotate_left(31)),
            ("(signed char)a + (short)b", |a, b| (i64::from(a as i8) + i64::from(b as i16)) as u64),
            ("__popcll(a) + 100 * __clz(y)", |a, b| {
                (a.count_ones() + 100 * (b as u32).leading_zeros()).into()
            }),
            ("__ffsll(a)", |a, _| if a == 0 { 0 } else { (a.trailing_zeros() + 1).into() }),
            ("__ffs(x)", |a, _| if a as u32 == 0 { 0 } else { (a.trailing_zeros() + 1).into() }),
            ("__byte_perm(x, y, 0x7610)", |a, b| a & 0xffff | b & 0xffff_0000),
            ("(int)x < (int)y != a >= b", |a, b| (((a as i32) < b as i32) != (a >= b)).into()),
            ("__float_as_uint((float)a)", |a, _| (a as f32).to_bits().into()),
            ("__float_as_uint((float)(int)x)", |a, _| (a as i32 as f32).to_bits().into()),
        ],
    );
}

#[test]
fn float_arithmetic() {
    fn bits(value: f32) -> u64 {
        if value.is_nan() { 1 << 32 } else { value.to_bits().into() }
    }
    let values = [0.0, 1.0, -2.5, 0.1, 3.5, 1e-40, 3e38, -1e10, f32::INFINITY, f32::NAN];
    let read = "const float a = __uint_as_float(row[0]), b = __uint_as_float(row[1]);
        auto bits = [](float v) { return v != v ? 1ull << 32 : __float_as_uint(v); };";
    check_pairs(
        read,
        &values,
        |value| value.to_bits().into(),
        &[
            ("bits(a * b + a - b)", |a, b| bits(a * b + a - b)),
            ("bits(fmaf(a, b, -0.01f))", |a, b| bits(a.mul_add(b, -0.01))),
            ("bits(a / b)", |a, b| bits(a / b)),
            ("bits(1 / sqrtf(fabsf(a)))", |a, _| bits(1.0 / a.abs().sqrt())),
            ("bits(fminf(a, b) - fmaxf(a, -b))", |a, b| bits(a.min(b) - a.max(-b))),
            ("bits(copysignf(a, b))", |a, b| bits(a.copysign(b))),
            ("bits(a < b ? a : b)", |a, b| bits(if a < b { a } else { b })),
            ("!(a <= b) + 2 * (a == b)", |a, b| {
                u64::from(a.partial_cmp(&b).is_none_or(|order| order.is_gt()))
                    + 2 * u64::from(a == b)
            }),
            ("bits(floorf(a) + rintf(b))", |a, b| bits(a.floor() + b.round_ties_even())),
            ("__float2int_rz(a)", |a, _| a as i32 as u64),
            ("bits((double)a * b + 1e-3)", |a, b| {
                bits((f64::from(a) * f64::from(b) + 1e-3) as f32)
            }),
        ],
    );
}

#[test]
fn warps_and_blocks_work_together() {
    type OfThread = fn(u32) -> u32;
    let cases: [(&str, OfThread); 14] = [
        ("v = __shfl_sync(ALL, t, 3, 8);", |t| t / 8 * 8 + 3),
        ("v = __shfl_up_sync(ALL, t, 2, 16);", |t| if t % 16 < 2 { t } else { t - 2 }),
        ("v = __shfl_down_sync(ALL, t, 5);", |t| if t % 32 < 27 { t + 5 } else { t }),
        ("v = __shfl_xor_sync(ALL, (u64)t << 32, 6) >> 32;", |t| t ^ 6),
        ("v = __ballot_sync(0xffu << (t & 24), t % 2);", |t| 0xaa << (t & 24)),
        ("v = __any_sync(ALL, t == 5) + 2 * __all_sync(ALL, t != 5);", |t| 1 + t / 32),
        ("v = __match_any_sync(ALL, t % 4);", |t| 0x1111_1111 << (t % 4)),
        ("v = __reduce_add_sync(ALL, t);", |t| 496 + t / 32 * 1024),
        ("v = __syncthreads_count(t % 3 == 0);", |_| 22),
        ("v = __syncthreads_or(t == 40) + 2 * __syncthreads_and(t != 40);", |_| 1),
        ("if (t % 2) return; v = __ballot_sync(ALL, 1);", |t| 0x5555_5555 * (1 - t % 2)),
        ("for (u32 n = 0; n < t / 4; ++n) v += __shfl_sync(15u << (t & 28), t, 1, 4);", |t| {
            t / 4 * (t / 4 * 4 + 1)
        }),
        ("u32 a[9]; for (u32 n = 0; n < 9; ++n) a[n] = n * t; v = a[(v + t) % 9];", |t| t % 9 * t),
        ("static const u32 primes[] = {2, 3, 5}; v = primes[t % 3];", |t| {
            [2, 3, 5][t as usize % 3]
        }),
    ];
    for (seed, (statement, expected)) in cases.into_iter().enumerate() {
        let ptx = compile("u32", &format!("u32 v = data[i]; {statement} data[i] = v;"));
        let found = run(&ptx, Grid::new(1, 64), &[0u32; 64], seed).unwrap();
        assert_eq!(found, (0..64).map(expected).collect::<Vec<_>>(), "{statement}");
    }
}

#[test]
fn atomics_and_grids() {
    let body = "extern __shared__ u32 sums[];
        if (t == 0) sums[1] = 0;
        __syncthreads();
        atomicAdd(sums + 1, t);
        __syncthreads();
        if (t == 0) atomicAdd(data, (u64)sums[1] << 32 * blockIdx.y);
        atomicMin((i64*)data + 1, -(i64)i);
        atomicMax(data + 2, (u64)gridDim.y * 1000 + i);
        atomicOr(data + 3, 1ull << t);";
    let found = run(&compile("u64", body), Grid::new(3, 40).y(2).shared_bytes(8), &[0u64; 4], 0);
    assert_eq!(found.unwrap(), [2340 << 32 | 2340, -119i64 as u64, 2119, (1 << 40) - 1]);
}
