//! Holds the controller at a chosen write while a test changes the world.

use std::sync::{Arc, Condvar, Mutex};

use crate::{PATIENCE, until};

#[derive(Default)]
struct State {
    reached: bool,
    open: bool,
}

#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<State>, Condvar)>);

impl Gate {
    /// Blocks until the gate is opened, or the test must have ended.
    pub fn pass(&self) {
        let (state, opened) = &*self.0;
        let mut state = state.lock().unwrap();
        state.reached = true;
        drop(opened.wait_timeout_while(state, 5 * PATIENCE, |state| !state.open));
    }

    /// Waits until something has come to the gate.
    #[track_caller]
    pub fn reached(&self) {
        until("the controller to reach the gate", || self.0.0.lock().unwrap().reached);
    }

    pub fn open(&self) {
        self.0.0.lock().unwrap().open = true;
        self.0.1.notify_all();
    }
}
