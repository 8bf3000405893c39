//! Reaches the pages that the program under test serves on loopback.

use std::net::TcpListener;

use crate::support::eventually;

pub struct Page {
    pub status: u16,
    pub body: String,
}

/// A loopback address that nothing listens on.
pub fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

/// Waits until the program listens on `address`, and returns whatever it answers.
pub async fn get(address: &str, path: &str) -> Page {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let reply = eventually(&format!("{path} is served"), async || {
        client.get(format!("http://{address}{path}")).send().await.map_err(|error| error.to_string())
    })
    .await;
    Page { status: reply.status().as_u16(), body: reply.text().await.unwrap() }
}
