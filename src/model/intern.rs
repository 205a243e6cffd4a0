//! Keeps one copy of a value that thousands of PVs or records repeat.

use std::{collections::HashSet, hash::Hash, sync::Arc};

pub struct Interner<T: ?Sized>(HashSet<Arc<T>>);

impl<T: ?Sized> Default for Interner<T> {
    fn default() -> Self {
        Self(HashSet::new())
    }
}

impl<T: ?Sized + Eq + Hash> Interner<T> {
    /// Replaces `value` with an equal one that is already in use, if there is one.
    pub fn share(&mut self, value: &mut Arc<T>) {
        if let Some(known) = self.0.get(value) {
            *value = known.clone();
            return;
        }
        if self.0.len() == self.0.capacity() {
            self.0.retain(|known| Arc::strong_count(known) > 1);
        }
        self.0.insert(value.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_are_shared_and_unused_ones_are_dropped() {
        let mut interner = Interner::default();
        let mut kept = Arc::new(0);
        interner.share(&mut kept);
        (1..1000).for_each(|number| interner.share(&mut Arc::new(number)));
        let mut equal = Arc::new(0);
        interner.share(&mut equal);
        assert!(Arc::ptr_eq(&kept, &equal) && interner.0.len() < 10);
    }
}
