//! Hints that bring memory into the cache ahead of its use.

/// Bytes in a cache line.
pub(crate) const LINE_BYTES: usize = 64;

/// Starts to load the cache line of `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch_line<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes no register or memory.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// As [`prefetch_line`], and takes the line from other cores' caches, so that a write need not wait.
#[inline(always)]
pub(crate) fn claim_line<T>(address: *const T) {
    cfg_select! {
        // SAFETY: a prefetch never faults, and an x86-64 processor without this one skips it.
        target_arch = "x86_64" => unsafe {
            std::arch::asm!("prefetchw [{0}]", in(reg) address, options(nostack, readonly, preserves_flags));
        },
        _ => prefetch_line(address),
    }
}

/// Starts to load `len` values from `start`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch_range<T>(start: *const T, len: usize) {
    for_each_line(start, len, prefetch_line);
}

/// Starts to load `len` values from `start`, which need not be valid, to be written.
#[inline(always)]
pub fn claim_range<T>(start: *const T, len: usize) {
    for_each_line(start, len, claim_line);
}

#[inline(always)]
fn for_each_line<T>(start: *const T, len: usize, request: impl Fn(*const u8)) {
    let (start, bytes) = (start.cast::<u8>(), len * size_of::<T>());
    for line in 0..bytes.div_ceil(LINE_BYTES) {
        request(start.wrapping_add(line * LINE_BYTES));
    }
    // Rows of any other size may end in one more line.
    if !bytes.is_power_of_two() && !bytes.is_multiple_of(LINE_BYTES) {
        request(start.wrapping_add(bytes).wrapping_sub(1));
    }
}

/// Starts to load `values`.
#[inline(always)]
pub fn prefetch<T>(values: &[T]) {
    prefetch_range(values.as_ptr(), values.len());
}

/// How many rows of `row_bytes` to run ahead, so that the memory system is kept busy.
#[inline(always)]
pub fn rows_ahead(row_bytes: usize) -> usize {
    (6144 / row_bytes.max(LINE_BYTES)).max(2)
}
