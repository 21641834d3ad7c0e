//! Takes connections until it is told to drain.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use tokio::net::TcpListener;
use tokio::sync::{Notify, Semaphore};

use crate::proxy::Proxy;
use crate::{limits, route};

/// After an error such as too many open files, which passes when other connections end.
const PAUSE: Duration = Duration::from_millis(50);

/// It ends when the open requests have.
pub(crate) async fn serve(listener: TcpListener, proxy: Arc<Proxy>, drain: Arc<Notify>) {
    let connections = GracefulShutdown::new();
    tokio::select! {
        () = accept(&listener, &proxy, &connections) => {}
        () = drain.notified() => drop(listener),
    }
    connections.shutdown().await;
    proxy.traffic.until_all_is_settled().await;
}

async fn accept(listener: &TcpListener, proxy: &Arc<Proxy>, connections: &GracefulShutdown) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(limits::IDLE).preserve_header_case(true).auto_date_header(false);
    let places = Arc::new(Semaphore::new(limits::CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(PAUSE).await;
            continue;
        };
        _ = stream.set_nodelay(true);
        let proxy = proxy.clone();
        let service = service_fn(move |request| {
            let response = route::respond(proxy.clone(), request);
            async { Ok::<_, Infallible>(response.await) }
        });
        let connection = connections.watch(http.serve_connection(TokioIo::new(stream), service));
        tokio::spawn(async move {
            // A client's broken connection is its own affair.
            _ = connection.await;
            drop(place);
        });
    }
}
