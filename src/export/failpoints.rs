//! Lets a test see, hold or fail each write. `docs/testing.md` describes the protocol.

use std::{
    ffi::OsString,
    io::{self, BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    sync::LazyLock,
};

use nix::errno::Errno;

use crate::model::text::printable;

static SOCKET: LazyLock<Option<OsString>> = LazyLock::new(|| std::env::var_os("NFS_PROVISIONER_FAULT_SOCKET"));

pub fn ask(phase: &str, describe: impl Fn() -> String) -> nix::Result<()> {
    let Some(socket) = &*SOCKET else { return Ok(()) };
    let exchange = || -> io::Result<String> {
        let mut stream = UnixStream::connect(socket)?;
        stream.write_all(format!("{phase} {}\n", printable(&describe())).as_bytes())?;
        BufReader::new(stream).lines().next().unwrap_or(Ok(String::new()))
    };
    match exchange().unwrap_or_default().as_str() {
        "go" => Ok(()),
        answer => Err(answer
            .strip_prefix("errno ")
            .and_then(|number| number.parse().ok())
            .map_or(Errno::EIO, Errno::from_raw)),
    }
}
