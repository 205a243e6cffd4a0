//! Notes work that is under way. An entry lasts as long as its guard, which a thread that hangs may keep.

use std::sync::Arc;

use parking_lot::Mutex;

type Entries<T> = Arc<Mutex<Vec<Arc<T>>>>;

pub struct Registry<T>(Entries<T>);

#[must_use]
pub struct Registered<T> {
    entries: Entries<T>,
    entry: Arc<T>,
}

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Registry<T> {
    pub fn add(&self, entry: T) -> Registered<T> {
        let entry = Arc::new(entry);
        self.0.lock().push(entry.clone());
        Registered { entries: self.0.clone(), entry }
    }

    pub fn find(&self, wanted: impl Fn(&T) -> bool) -> Option<Arc<T>> {
        self.0.lock().iter().find(|entry| wanted(entry)).cloned()
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}

impl<T: Clone> Registry<T> {
    pub fn all(&self) -> Vec<T> {
        self.0.lock().iter().map(|entry| T::clone(entry)).collect()
    }
}

impl<T: PartialEq> Registry<T> {
    pub fn has(&self, entry: &T) -> bool {
        self.find(|other| other == entry).is_some()
    }

    /// Adds an entry that is not there yet. Only the main thread adds, so none can slip in between.
    pub fn add_alone(&self, entry: T) -> Option<Registered<T>> {
        (!self.has(&entry)).then(|| self.add(entry))
    }
}

impl<T> Drop for Registered<T> {
    fn drop(&mut self) {
        self.entries.lock().retain(|entry| !Arc::ptr_eq(entry, &self.entry));
    }
}
