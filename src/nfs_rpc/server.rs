//! The questions that we ask a server.

use std::collections::BTreeMap;

use futures::future::join_all;

use super::{
    call::{Procedure, RpcError, Xdr, call},
    version::{Version, Versions},
};

const NFS_PORT: u16 = 2049;
const PORTMAPPER_PORT: u16 = 111;
const NFS: u32 = 100_003;
const MOUNT: u32 = 100_005;
const GETPORT: Procedure = Procedure { program: 100_000, version: 2, number: 3 };
const EXPORT: Procedure = Procedure { program: MOUNT, version: 3, number: 5 };
const COMPOUND: Procedure = Procedure { program: NFS, version: 4, number: 1 };
const TCP: u32 = 6;
const NFS4_OK: u32 = 0;
const NFS4ERR_MINOR_VERS_MISMATCH: u32 = 10_021;

#[derive(Clone, Copy, Debug)]
pub struct Server<'a> {
    host: &'a str,
    nfs_port: Option<u16>,
    mount_port: Option<u16>,
    portmapper_port: u16,
}

impl<'a> Server<'a> {
    /// The ports are those that mount options name.
    pub fn new(host: &'a str, nfs_port: Option<u16>, mount_port: Option<u16>) -> Self {
        Self { host, nfs_port, mount_port, portmapper_port: PORTMAPPER_PORT }
    }

    pub fn port(&self) -> u16 {
        self.nfs_port.unwrap_or(NFS_PORT)
    }

    /// Fails if no version gets an answer.
    pub async fn versions(&self) -> Result<Versions, RpcError> {
        let (two, three, four) =
            futures::join!(self.serves(self.port(), 2), self.serves_three(), self.serves(self.port(), 4));
        let majors = [(2, &two), (3, &three), (4, &four)].map(|(major, answer)| {
            let served = answer.as_ref().ok()?;
            Some((Version::major(major), *served))
        });
        let mut known: BTreeMap<_, _> = majors.into_iter().flatten().collect();
        match four {
            Err(silence) if known.is_empty() => return Err(silence),
            Ok(true) => {
                known.extend(join_all((0..=2).map(|minor| self.serves_minor(minor))).await.into_iter().flatten())
            }
            _ => {}
        }
        Ok(Versions(known))
    }

    /// The paths that the mount service lists. A server of NFSv4 alone has no such service.
    pub async fn exports(&self) -> Result<Vec<String>, RpcError> {
        let port = match self.mount_port {
            Some(port) => port,
            None => self.registered_port(MOUNT, EXPORT.version).await?,
        };
        let reply = call(self.host, port, EXPORT, &[]).await?;
        let mut reply = Xdr(&reply);
        let mut paths = Vec::new();
        while reply.word()? != 0 {
            paths.push(reply.text()?);
            // The clients that may mount it.
            while reply.word()? != 0 {
                reply.text()?;
            }
        }
        Ok(paths)
    }

    async fn serves(&self, port: u16, version: u32) -> Result<bool, RpcError> {
        match call(self.host, port, Procedure { program: NFS, version, number: 0 }, &[]).await {
            Ok(_) => Ok(true),
            Err(RpcError::NotServed) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Unless a port is named, a client of version 3 goes where the portmapper sends it.
    async fn serves_three(&self) -> Result<bool, RpcError> {
        let usual = self.serves(self.port(), 3).await;
        if self.nfs_port.is_some() || matches!(usual, Ok(true)) {
            return usual;
        }
        match self.registered_port(NFS, 3).await {
            Ok(port) => self.serves(port, 3).await,
            Err(_) => usual,
        }
    }

    /// A NULL call carries no minor version, but a COMPOUND of no operations does.
    async fn serves_minor(&self, minor: u32) -> Option<(Version, bool)> {
        let empty_tag = 0;
        let no_operations = 0;
        let reply = call(self.host, self.port(), COMPOUND, &[empty_tag, minor, no_operations]).await.ok()?;
        let status =
            Xdr(&reply).word().ok().filter(|status| [NFS4_OK, NFS4ERR_MINOR_VERS_MISMATCH].contains(status))?;
        Some((Version { major: 4, minor: Some(minor) }, status == NFS4_OK))
    }

    async fn registered_port(&self, program: u32, version: u32) -> Result<u16, RpcError> {
        let reply = call(self.host, self.portmapper_port, GETPORT, &[program, version, TCP, 0]).await?;
        u16::try_from(Xdr(&reply).word()?).ok().filter(|port| *port != 0).ok_or(RpcError::NotServed)
    }
}

#[cfg(test)]
mod tests;
