//! An HTTPS front for the scripted model. Only Linux heeds `SSL_CERT_FILE`; macOS asks the keychain.

use std::fs;
use std::net::Ipv4Addr;
use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::{World, files};

const SYSTEM_CERTIFICATES: &str = "/etc/ssl/certs/ca-certificates.crt";

/// Not loopback, which is never sent through a proxy. Nothing looks the name up.
const PROXIED_HOST: &str = "provider.invalid";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Direct,
    /// The front is also a CONNECT proxy. `base_url` names a host that does not exist,
    /// so only the way through the proxy can work.
    ThroughProxy,
}

/// Makes the world's tasks reach its model over TLS.
pub fn put_before_model(world: &mut World, route: Route) {
    let identity =
        rcgen::generate_simple_self_signed([Ipv4Addr::LOCALHOST.to_string(), PROXIED_HOST.into()]).unwrap();
    // The system's roots stay in the bundle, since loading them is part of what HTTPS costs.
    let bundle = world.root.join("certificates.pem");
    files::write(&bundle, fs::read_to_string(SYSTEM_CERTIFICATES).unwrap_or_default() + &identity.cert.pem());
    world.set_var("SSL_CERT_FILE", bundle.to_str().unwrap());

    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    #[allow(deprecated, reason = "the alternative needs a large C build")]
    let config = rustls::ServerConfig::builder().with_no_client_auth();
    let config = config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
    let (front, model) =
        (listener.local_addr().unwrap().to_string(), world.model.url().replace("http://", ""));
    if route == Route::ThroughProxy {
        world.set_var("HTTPS_PROXY", &format!("http://user:proxy-password@{front}"));
    }
    let address = if route == Route::Direct { &front } else { PROXIED_HOST };
    files::write(world.config.join("config.toml"), format!("base_url = \"https://{address}/v1\"\n"));
    std::thread::spawn(move || runtime.block_on(forward(listener, Arc::new(config).into(), model, route)));
}

async fn forward(listener: TcpListener, acceptor: TlsAcceptor, model: String, route: Route) {
    while let Ok((client, _)) = listener.accept().await {
        let (mut client, acceptor, model) = (BufReader::new(client), acceptor.clone(), model.clone());
        tokio::spawn(async move {
            if route == Route::ThroughProxy {
                let mut head = String::new();
                while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            }
            tokio::io::copy_bidirectional(
                &mut acceptor.accept(client).await?,
                &mut TcpStream::connect(model).await?,
            )
            .await
        });
    }
}
