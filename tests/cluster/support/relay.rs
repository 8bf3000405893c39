//! Middleboxes on loopback: a TCP relay that can drop its connections silently, and a forward proxy.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

/// Runs `handle` for each connection to a new port, until the returned task is dropped.
pub async fn accept_all<F: Future<Output = anyhow::Result<()>> + Send + 'static>(
    mut handle: impl FnMut(TcpStream) -> F + Send + 'static,
) -> (SocketAddr, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let task = tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            while connections.try_join_next().is_some() {}
            _ = stream.set_nodelay(true);
            connections.spawn(handle(stream));
        }
    });
    (address, AbortOnDropHandle::new(task))
}

/// The `host:port` of a URL.
fn address_of(url: &str) -> String {
    url.split('/').nth(2).unwrap().to_owned()
}

/// A load balancer in front of one server.
pub struct Relay {
    pub url: String,
    state: watch::Sender<RelayState>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct RelayState {
    accepted: usize,
    closed: usize,
    /// The connections below this number are no longer carried.
    dropped_below: usize,
}

impl Relay {
    pub async fn start(server_url: &str) -> Self {
        let state = watch::Sender::<RelayState>::default();
        let (shared, server) = (state.clone(), address_of(server_url));
        let (address, _task) = accept_all(move |mut client| {
            let number = shared.borrow().accepted;
            shared.send_modify(|state| state.accepted += 1);
            let (state, server) = (shared.clone(), server.clone());
            async move {
                let mut server = TcpStream::connect(server).await?;
                server.set_nodelay(true)?;
                let mut changes = state.subscribe();
                tokio::select! {
                    biased;
                    _ = changes.wait_for(|state| number < state.dropped_below) => {}
                    _ = copy_bidirectional(&mut client, &mut server) => {
                        state.send_modify(|state| state.closed += 1);
                        return Ok(());
                    }
                }
                // Both sockets stay open, so the kernel goes on acknowledging what the client sends.
                std::future::pending().await
            }
        })
        .await;
        Self { url: server_url.replace(&address_of(server_url), &address.to_string()), state, _task }
    }

    pub fn open_connections(&self) -> usize {
        let state = self.state.borrow();
        state.accepted - state.closed
    }

    /// Stops carrying the open connections, without closing them. New ones work, also after `drop_all_connections`.
    pub fn drop_open_connections(&self) {
        self.state.send_modify(|state| state.dropped_below = state.accepted);
    }

    /// Stops carrying new connections too.
    pub fn drop_all_connections(&self) {
        self.state.send_modify(|state| state.dropped_below = usize::MAX);
    }
}

/// A proxy that speaks HTTP, CONNECT and SOCKS5. Whatever it is asked for, it connects to one server.
pub struct ForwardProxy {
    pub address: SocketAddr,
    asked: Arc<Mutex<Vec<String>>>,
    _task: AbortOnDropHandle<()>,
}

impl ForwardProxy {
    pub async fn start(server_url: &str) -> Self {
        let asked = Arc::<Mutex<Vec<String>>>::default();
        let (shared, server) = (asked.clone(), address_of(server_url));
        let (address, _task) = accept_all(move |client| {
            let (asked, server) = (shared.clone(), server.clone());
            async move {
                let (mut client, mut server) = (BufReader::new(client), TcpStream::connect(server).await?);
                let request = match client.fill_buf().await? {
                    [5, ..] => socks_handshake(&mut client).await?,
                    _ => http_handshake(&mut client, &mut server).await?,
                };
                asked.lock().push(request);
                Ok(copy_bidirectional(&mut client, &mut server).await.map(drop)?)
            }
        })
        .await;
        Self { address, asked, _task }
    }

    /// How each connection began: the head of its first request, or `SOCKS5 host:port`.
    pub fn asked(&self) -> Vec<String> {
        self.asked.lock().clone()
    }
}

async fn http_handshake(client: &mut BufReader<TcpStream>, server: &mut TcpStream) -> anyhow::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        anyhow::ensure!(client.read_line(&mut head).await? > 0, "the client has left");
    }
    if head.starts_with("CONNECT ") {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    } else {
        server.write_all(head.as_bytes()).await?;
    }
    Ok(head)
}

async fn socks_handshake(client: &mut BufReader<TcpStream>) -> anyhow::Result<String> {
    async fn read(client: &mut BufReader<TcpStream>, count: u8) -> anyhow::Result<Vec<u8>> {
        let mut bytes = vec![0; count.into()];
        client.read_exact(&mut bytes).await?;
        Ok(bytes)
    }
    let method_count = read(client, 2).await?[1];
    read(client, method_count).await?;
    client.write_all(&[5, 0]).await?;
    let host = match read(client, 4).await?[3] {
        1 => std::net::Ipv4Addr::from(client.read_u32().await?).to_string(),
        _ => {
            let length = client.read_u8().await?;
            String::from_utf8(read(client, length).await?)?
        }
    };
    let port = client.read_u16().await?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(format!("SOCKS5 {host}:{port}"))
}
