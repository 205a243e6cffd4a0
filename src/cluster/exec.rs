//! Runs this program in a provisioner's pod, through the API server. Both sides write lines of JSON.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, api::AttachParams};
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::{error::ApiError, request::within};

const START_DEADLINE: Duration = Duration::from_secs(60);
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub struct Container {
    pub namespace: String,
    pub pod: String,
    pub name: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ExecError {
    #[error(
        "you may not exec in the pod {0}/{1}, and this command runs there. It needs the verbs get and create on pods/exec in \
         the namespace {0}"
    )]
    Forbidden(String, String),
    #[error("cannot run a command in the pod {0}/{1}: {2}")]
    Failed(String, String, String),
}

impl Container {
    fn failed(&self, cause: impl ToString) -> ExecError {
        ExecError::Failed(self.namespace.clone(), self.pod.clone(), cause.to_string())
    }

    fn refused(&self, error: ApiError) -> ExecError {
        if error.is_forbidden() {
            ExecError::Forbidden(self.namespace.clone(), self.pod.clone())
        } else {
            self.failed(error)
        }
    }

    /// Gives `input` to the hidden `command`, and each line of its output to `take`.
    pub async fn exchange<T: DeserializeOwned>(
        &self,
        client: &Client,
        command: &str,
        input: &impl Serialize,
        mut take: impl FnMut(T),
    ) -> Result<(), ExecError> {
        let pods = Api::<Pod>::namespaced(client.clone(), &self.namespace);
        let parameters = AttachParams::default().container(&self.name).stdin(true).max_stdout_buf_size(BUFFER_BYTES);
        let start = pods.exec(&self.pod, [env!("CARGO_PKG_NAME"), command], &parameters);
        let mut process = within(START_DEADLINE, start).await.map_err(|error| self.refused(error))?;
        let (Some(mut stdin), Some(stdout), Some(mut stderr), Some(status)) =
            (process.stdin(), process.stdout(), process.stderr(), process.take_status())
        else {
            return Err(self.failed("it has no streams"));
        };
        let line = serde_json::to_string(input).map_err(|error| self.failed(error))? + "\n";
        // Standard input stays open, since older API servers cannot close it alone.
        let write = async {
            drop(stdin.write_all(line.as_bytes()).await);
            std::future::pending().await
        };
        let read = async {
            let mut lines = BufReader::new(stdout).lines();
            while let Some(line) = lines.next_line().await? {
                take(serde_json::from_str(&line)?);
            }
            std::io::Result::Ok(())
        };
        let mut complaint = String::new();
        let output = async { tokio::try_join!(read, stderr.read_to_string(&mut complaint)) };
        let read = tokio::select! { read = output => read, never = write => never };
        read.map_err(|error| {
            self.failed(format!("its answer cannot be read, and may be of another release ({error})"))
        })?;
        match status.await {
            Some(status) if status.status.as_deref() == Some("Success") => Ok(()),
            Some(status) if complaint.is_empty() => Err(self.failed(status.message.unwrap_or_default())),
            Some(_) => Err(self.failed(complaint.trim())),
            None => Err(self.failed("the connection was lost")),
        }
    }
}
