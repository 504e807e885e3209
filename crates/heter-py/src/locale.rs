//! NVRTC leaves its caller's thread in the C locale, under which Python's `open` reads ASCII.

/// Gives the thread the locale back that it had when this was made.
pub(crate) struct Kept(libc::locale_t);

impl Kept {
    pub(crate) fn now() -> Self {
        // SAFETY: with null the call only asks.
        Self(unsafe { libc::uselocale(std::ptr::null_mut()) })
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        // SAFETY: this thread was using that locale, so its owner has not freed it.
        unsafe { libc::uselocale(self.0) };
    }
}
