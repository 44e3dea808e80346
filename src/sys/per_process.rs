//! Global state that a forked child starts afresh.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, Ordering};

/// A lazy static without a lock, since a fork can leave any lock held for ever. The parent's value
/// is never dropped in the child, where its descriptors may be shared or already closed.
pub struct PerProcess<T>(AtomicPtr<(u64, T)>, PhantomData<T>);

impl<T> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()), PhantomData)
    }

    /// A failure is not kept: the next call tries again.
    pub fn get_or_try<E>(
        &'static self,
        make: impl FnOnce() -> Result<T, E>,
    ) -> Result<&'static T, E> {
        let forks = super::fork_count();
        let known = self.0.load(Ordering::Acquire);
        // SAFETY: the pointer is null or a leaked box.
        if let Some((_, value)) = unsafe { known.as_ref() }.filter(|known| known.0 == forks) {
            return Ok(value);
        }
        let made = Box::into_raw(Box::new((forks, make()?)));
        let swap = self.0.compare_exchange(known, made, Ordering::AcqRel, Ordering::Acquire);
        // SAFETY: whichever thread won stored a leaked box. A loser's own box is only wasted.
        Ok(unsafe { &(*swap.err().unwrap_or(made)).1 })
    }

    pub fn get_or(&'static self, make: impl FnOnce() -> T) -> &'static T {
        let Ok(value) = self.get_or_try(|| Ok::<_, std::convert::Infallible>(make()));
        value
    }

    pub fn get(&'static self) -> &'static T
    where
        T: Default,
    {
        self.get_or(T::default)
    }
}
