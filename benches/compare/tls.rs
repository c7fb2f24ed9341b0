//! An HTTPS front for the scripted model.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use harness::{World, files};
use rustls::pki_types::PrivateKeyDer;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use crate::runtime;

const SYSTEM_CERTIFICATES: &str = "/etc/ssl/certs/ca-certificates.crt";

/// Makes the world's tasks reach its model over TLS. Only Linux heeds `SSL_CERT_FILE`.
pub fn put_before_model(world: &mut World) {
    let identity = rcgen::generate_simple_self_signed([Ipv4Addr::LOCALHOST.to_string()]).unwrap();
    // The system's roots stay in the bundle, since loading them is part of what HTTPS costs.
    let bundle = world.root.join("certificates.pem");
    files::write(&bundle, fs::read_to_string(SYSTEM_CERTIFICATES).unwrap_or_default() + &identity.cert.pem());
    world.set_var("SSL_CERT_FILE", bundle.to_str().unwrap());

    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    #[allow(deprecated, reason = "the alternative needs a large C build")]
    let config = rustls::ServerConfig::builder().with_no_client_auth();
    let config = config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let base_url = format!("base_url = \"https://{}\"\n", listener.local_addr().unwrap());
    files::write(world.config.join("config.toml"), base_url);

    let model = world.model.url().replace("http://", "");
    std::thread::spawn(move || runtime().block_on(forward(listener, Arc::new(config).into(), model)));
}

async fn forward(listener: TcpListener, acceptor: TlsAcceptor, model: String) {
    listener.set_nonblocking(true).unwrap();
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    while let Ok((client, _)) = listener.accept().await {
        let (handshake, model) = (acceptor.accept(client), model.clone());
        tokio::spawn(async move {
            tokio::io::copy_bidirectional(&mut handshake.await?, &mut TcpStream::connect(model).await?).await
        });
    }
}
