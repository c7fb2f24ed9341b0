//! `HTTPS_PROXY` and the system's certificates. macOS takes the latter from the keychain, which a
//! test must not change.
#![cfg(target_os = "linux")]

use std::sync::Arc;

use harness::{World, files};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::{assert_has, assert_status, runs};

/// A CONNECT proxy that ends the TLS itself and passes the plain bytes to the scripted model.
async fn tls_proxy(listener: TcpListener, tls: tokio_rustls::TlsAcceptor, model: String) {
    while let Ok((client, _)) = listener.accept().await {
        let (mut client, tls, model, mut head) =
            (BufReader::new(client), tls.clone(), model.clone(), String::new());
        tokio::spawn(async move {
            while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            tokio::io::copy_bidirectional(
                &mut tls.accept(client).await?,
                &mut TcpStream::connect(model).await?,
            )
            .await
        });
    }
}

#[test]
fn the_callers_proxy_and_certificates_are_used() {
    let mut world = World::new(runs("env > a.txt"));
    let certified = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivateKeyDer::Pkcs8(certified.signing_key.serialize_der().into());
    #[allow(deprecated)]
    let config = rustls::ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![certified.cert.der().clone()], key)
        .unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let (proxy, model) = (listener.local_addr().unwrap(), world.model.url().replace("http://", ""));
    std::thread::spawn(move || runtime.block_on(tls_proxy(listener, Arc::new(config).into(), model)));

    // The model's own port speaks no TLS, so only the way through the proxy can work.
    files::write(
        world.config.join("config.toml"),
        format!("base_url = \"{}/v1\"", world.model.url().replace("http://127.0.0.1", "https://localhost")),
    );
    files::write(world.root.join("ca.pem"), certified.cert.pem());
    world.set_var("HTTPS_PROXY", &format!("http://user:proxy-password@{proxy}"));
    assert_has(&harness::said(&world.cli(&["doctor", "--online"])), "UnknownIssuer");
    world.set_var("SSL_CERT_FILE", world.root.join("ca.pem").to_str().unwrap());
    assert_status(&world.shim().delegate(world.task(&["a.txt"], json!({}))), "ready_for_review");
    assert_eq!(world.model.requests()[0].path, "/v1/responses");
    assert!(!world.read("a.txt").contains("proxy-password"));
}
