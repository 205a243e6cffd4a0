//! One ONC RPC call over TCP (RFC 5531), bounded in time and size.

use std::{io, time::Duration};

use onc_rpc::{AcceptedStatus, CallBody, MessageType, ReplyBody, RpcMessage, auth::AuthFlavor};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

const DEADLINE: Duration = Duration::from_secs(3);
const MAX_REPLY_BYTES: usize = 1 << 20;
const LAST_FRAGMENT: u32 = 1 << 31;
/// Each call has a connection of its own, so one id will do.
pub(super) const XID: u32 = 0x6e66_7370;

#[derive(Debug, thiserror::Error)]
pub enum RpcError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("no answer within {} s", DEADLINE.as_secs())]
    Silent,
    #[error("what answers there does not speak RPC")]
    Garbled,
    #[error("the server does not offer that service")]
    NotServed,
    #[error("the server turned the call down")]
    Declined,
}

#[derive(Clone, Copy)]
pub struct Procedure {
    pub program: u32,
    pub version: u32,
    pub number: u32,
}

/// Gives the procedure's results, still encoded.
pub async fn call(host: &str, port: u16, procedure: Procedure, arguments: &[u32]) -> Result<Vec<u8>, RpcError> {
    let Procedure { program, version, number } = procedure;
    let arguments: Vec<u8> = arguments.iter().flat_map(|word| word.to_be_bytes()).collect();
    let nobody = || AuthFlavor::<&[u8]>::AuthNone(None);
    let body = CallBody::new(program, version, number, nobody(), nobody(), arguments);
    let request = RpcMessage::new(XID, MessageType::Call(body)).serialise()?;
    let exchange = async {
        let mut stream = TcpStream::connect((host, port)).await?;
        stream.write_all(&request).await?;
        read_record(&mut stream).await
    };
    results(&tokio::time::timeout(DEADLINE, exchange).await.map_err(|_| RpcError::Silent)??)
}

/// Joins a record's fragments into one, which is all that `onc_rpc` reads. A long list of exports has several.
async fn read_record(stream: &mut TcpStream) -> Result<Vec<u8>, RpcError> {
    let mut body = Vec::new();
    loop {
        let header = stream.read_u32().await?;
        let start = body.len();
        let length = (header & !LAST_FRAGMENT) as usize;
        if start + length > MAX_REPLY_BYTES {
            return Err(RpcError::Garbled);
        }
        body.resize(start + length, 0);
        stream.read_exact(&mut body[start..]).await?;
        if header & LAST_FRAGMENT != 0 {
            return Ok([&(body.len() as u32 | LAST_FRAGMENT).to_be_bytes()[..], &body].concat());
        }
    }
}

pub(super) fn results(record: &[u8]) -> Result<Vec<u8>, RpcError> {
    let message = RpcMessage::try_from(record).ok().filter(|message| message.xid() == XID).ok_or(RpcError::Garbled)?;
    let ReplyBody::Accepted(reply) = message.reply_body().ok_or(RpcError::Garbled)? else {
        return Err(RpcError::Declined);
    };
    match reply.status() {
        AcceptedStatus::Success(results) => Ok(results.to_vec()),
        AcceptedStatus::ProgramUnavailable | AcceptedStatus::ProgramMismatch { .. } => Err(RpcError::NotServed),
        _ => Err(RpcError::Declined),
    }
}

/// Reads the two XDR types (RFC 4506) that our results are made of.
pub struct Xdr<'a>(pub &'a [u8]);

impl Xdr<'_> {
    pub fn word(&mut self) -> Result<u32, RpcError> {
        let (word, rest) = self.0.split_first_chunk().ok_or(RpcError::Garbled)?;
        self.0 = rest;
        Ok(u32::from_be_bytes(*word))
    }

    pub fn text(&mut self) -> Result<String, RpcError> {
        let length = self.word()? as usize;
        let text = String::from_utf8_lossy(self.0.get(..length).ok_or(RpcError::Garbled)?).into_owned();
        self.0 = self.0.get(length.next_multiple_of(4)..).ok_or(RpcError::Garbled)?;
        Ok(text)
    }
}
