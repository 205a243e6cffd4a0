//! The way back to the command. It holds few replies, so a long list takes no memory while its reader is slow.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::sync::mpsc::{self, Receiver, Sender};

use crate::model::commands::protocol::Reply;

const BUFFERED: usize = 64;

pub struct Replies {
    sender: Sender<Reply>,
    is_suspended: AtomicBool,
}

impl Replies {
    pub fn channel() -> (Self, Receiver<Reply>) {
        let (sender, receiver) = mpsc::channel(BUFFERED);
        (Self { sender, is_suspended: false.into() }, receiver)
    }

    pub async fn send(&self, reply: Reply) {
        drop(self.sender.send(reply).await);
    }

    /// For a thread, which it holds up while the command is slow. It returns false once the command has gone.
    pub fn blocking(&self) -> impl Fn(Reply) -> bool + Send + use<> {
        let sender = self.sender.clone();
        move |reply| sender.blocking_send(reply).is_ok()
    }

    pub async fn advise(&self, text: impl Into<String>) {
        self.send(Reply::Advice(text.into())).await;
    }

    /// Never waits, so that a command which has stopped reading holds up no cut-over.
    pub fn report(&self, progress: String) {
        drop(self.sender.try_send(Reply::Progress(progress)));
    }

    /// Notes that the command is connected but does not do its part, as on a laptop that has been closed.
    pub fn note_suspended(&self) {
        self.is_suspended.store(true, Relaxed);
    }

    pub fn is_suspended(&self) -> bool {
        self.is_suspended.load(Relaxed)
    }

    /// Whether the command has gone, as after Ctrl-C.
    pub fn is_unheard(&self) -> bool {
        self.sender.is_closed()
    }
}
