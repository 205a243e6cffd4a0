//! The way back to the command. It holds few replies, so a long list takes no memory while its reader is slow.

use tokio::sync::mpsc::{self, Receiver, Sender};

use crate::model::commands::protocol::Reply;

const BUFFERED: usize = 64;

pub struct Replies(Sender<Reply>);

impl Replies {
    pub fn channel() -> (Self, Receiver<Reply>) {
        let (sender, receiver) = mpsc::channel(BUFFERED);
        (Self(sender), receiver)
    }

    pub async fn send(&self, reply: Reply) {
        drop(self.0.send(reply).await);
    }

    pub async fn advise(&self, text: impl Into<String>) {
        self.send(Reply::Advice(text.into())).await;
    }

    /// Never waits, so that a command which has stopped reading holds up no cut-over.
    pub fn report(&self, progress: String) {
        drop(self.0.try_send(Reply::Progress(progress)));
    }

    /// Whether the command has gone, as after Ctrl-C.
    pub fn is_unheard(&self) -> bool {
        self.0.is_closed()
    }
}
