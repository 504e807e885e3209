//! Batches that one thread lends to another, so that a caller for each GPU needs no copies.

use parking_lot::Mutex;

use super::DeviceBatch;

/// Batches, each with the name of its table.
pub type Lent<'a> = Vec<(&'a str, DeviceBatch<'a>)>;

/// The batches of one caller, for as long as it waits. Their lifetime is not what it says.
#[derive(Default)]
pub struct Loan(Mutex<Option<Lent<'static>>>);

/// Ends a loan, also if its thread unwinds.
struct Recall<'a>(&'a Loan);

impl Drop for Recall<'_> {
    fn drop(&mut self) {
        *self.0.0.lock() = None;
    }
}

impl Loan {
    /// Lends `batches` while `wait` runs, and until a borrower who has them by then is done.
    pub fn lend<R>(&self, batches: Lent, wait: impl FnOnce() -> R) -> R {
        let _recall = Recall(self);
        // SAFETY: only the lifetime changes. `borrow_all` is the one reader, and holds the lock while
        // its caller can reach them; the recall takes that lock to remove them before this returns.
        *self.0.lock() = Some(unsafe { std::mem::transmute::<Lent, Lent<'static>>(batches) });
        wait()
    }

    /// Calls `serve` on the batches of all `loans`, in order, unless one has ended.
    pub fn borrow_all<R>(loans: &[Self], serve: impl for<'a> FnOnce(Lent<'a>) -> R) -> Option<R> {
        let held: Vec<_> = loans.iter().map(|loan| loan.0.lock()).collect();
        let all: Vec<&[_]> =
            held.iter().map(|batches| batches.as_deref()).collect::<Option<_>>()?;
        Some(serve(all.concat()))
    }
}
