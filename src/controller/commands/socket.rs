//! The Unix socket on which a replica takes commands. It has an abstract name, so it needs no writable folder and
//! cannot be reached from outside the pod's network namespace.

use std::{io, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use nix::unistd::geteuid;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter},
    net::{UnixListener, UnixStream},
    time::{sleep, timeout},
};

use crate::{
    controller::replies::Replies,
    model::{
        commands::protocol::{MAX_REQUEST_BYTES, Reply, Request},
        paths::names::digest,
    },
};

const COMMANDS_AT_ONCE: usize = 8;
const REQUEST_DEADLINE: Duration = Duration::from_secs(30);
/// A reader that has stopped, such as a forgotten pager, must not keep its place for ever.
const READER_DEADLINE: Duration = Duration::from_mins(10);

/// A command finds the controller only if both have the same `settings`.
pub fn socket_name(settings: &[&str]) -> String {
    format!("\0nfs-provisioner/{}", digest(&settings.join("\n")))
}

/// An abstract socket has no file mode. A process that we cannot see, in another container, has the id 0.
fn check_peer(stream: &UnixStream) -> io::Result<()> {
    let peer = stream.peer_cred()?;
    let is_own = peer.uid() == geteuid().as_raw() && peer.pid().is_some_and(|pid| pid != 0);
    let refusal = "only the controller's own user, in its own container, may send it commands";
    if is_own { Ok(()) } else { Err(io::Error::new(io::ErrorKind::PermissionDenied, refusal)) }
}

/// Volumes matter more than commands, so the controller also runs without the socket.
pub fn listen(name: &str) -> Option<UnixListener> {
    UnixListener::bind(name).inspect_err(|error| tracing::warn!(%error, "cannot listen for commands")).ok()
}

pub async fn connect(name: &str) -> io::Result<UnixStream> {
    let stream = UnixStream::connect(name).await?;
    check_peer(&stream).map(|()| stream)
}

async fn read_request(stream: &mut UnixStream) -> Result<Request, String> {
    check_peer(stream).map_err(|error| error.to_string())?;
    let mut line = String::new();
    let mut reader = BufReader::new(stream.take(MAX_REQUEST_BYTES));
    let read = timeout(REQUEST_DEADLINE, reader.read_line(&mut line)).await;
    read.map_err(|_| "no request came")?.map_err(|error| error.to_string())?;
    if !line.ends_with('\n') {
        return Err(format!("the request is incomplete, or longer than {MAX_REQUEST_BYTES} bytes"));
    }
    serde_json::from_str(&line).map_err(|error| {
        format!("the controller does not understand this command, and may be of an older release ({error})")
    })
}

async fn converse(mut stream: UnixStream, answer: &impl AsyncFn(Request, Replies)) {
    let request = read_request(&mut stream).await;
    let (replies, mut receiver) = Replies::channel();
    let work = async {
        match request {
            Ok(request) => answer(request, replies).await,
            Err(cause) => replies.send(Reply::Failed(cause)).await,
        }
    };
    let write = async move {
        let mut writer = BufWriter::new(stream);
        while let Some(reply) = receiver.recv().await {
            let mut line = serde_json::to_vec(&reply)?;
            line.push(b'\n');
            timeout(READER_DEADLINE, writer.write_all(&line)).await??;
            if receiver.is_empty() {
                timeout(READER_DEADLINE, writer.flush()).await??;
            }
        }
        io::Result::Ok(())
    };
    // The work is not dropped when the command goes, since it may be between a rename and its record.
    drop(tokio::join!(work, write));
}

/// Answers until it is dropped. The commands that are under way then lose their connection.
pub async fn serve(
    listener: Option<&UnixListener>,
    answer: impl AsyncFn(Request, Replies),
) -> std::convert::Infallible {
    let Some(listener) = listener else { return std::future::pending().await };
    let mut conversations = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if conversations.len() < COMMANDS_AT_ONCE => match accepted {
                Ok((stream, _)) => conversations.push(converse(stream, &answer)),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a command");
                    sleep(Duration::from_secs(1)).await;
                }
            },
            Some(()) = conversations.next() => {}
        }
    }
}
