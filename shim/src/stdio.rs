//! The transport: rmcp's own, less the messages that would end it.

use rmcp::RoleServer;
use rmcp::model::JsonRpcMessage;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::{Stdin, Stdout};

pub struct Stdio(AsyncRwTransport<RoleServer, Stdin, Stdout>);

impl Stdio {
    pub fn open() -> Self {
        Self(AsyncRwTransport::new(tokio::io::stdin(), tokio::io::stdout()))
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = std::io::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleServer>,
    ) -> impl Future<Output = std::io::Result<()>> + Send + 'static {
        self.0.send(message)
    }

    /// We send no requests, so any response is stray; rmcp exits on one that precedes the handshake.
    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        loop {
            match self.0.receive().await? {
                JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_) => {}
                message => return Some(message),
            }
        }
    }

    async fn close(&mut self) -> std::io::Result<()> {
        self.0.close().await
    }
}
