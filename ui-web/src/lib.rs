//! The server of the browser dashboard: a [`Workbench`]'s queries as JSON, a stream of its changes,
//! and the embedded page. `docs/api.md` describes the routes.

mod app;
mod assets;
mod auth;
mod body;
mod browser;
mod control;
mod error;
mod feed_state;
mod feeds;
mod handles;
mod live;
mod packed;
mod pins;
mod pool;
mod queries;
mod rate_limit;
mod recording_files;
mod recordings;
mod scope;
mod snapshot_pins;
mod socket;
mod state;
#[cfg(test)]
mod typescript;
mod updates;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use axum::serve::ListenerExt;
use thunkscope_traces::Workbench;
use tokio::runtime::Runtime;

use crate::app::AppState;
use crate::auth::AccessGuard;
use crate::pool::WorkerPools;

/// Serves on background threads until it is dropped.
pub struct Server {
    local_address: SocketAddr,
    guard: Arc<AccessGuard>,
    runtimes: Vec<Runtime>,
}

impl Server {
    /// Listens on loopback. If `port` is zero, the system assigns a free port.
    pub fn start(workbench: Arc<dyn Workbench>, port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        listener.set_nonblocking(true)?;
        let local_address = listener.local_addr()?;

        // Queries run on the pool for blocking work, so one thread is enough for the sockets.
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .max_blocking_threads(WorkerPools::MAX_THREADS)
            .thread_name("web")
            .enable_all()
            .build()?;
        // Only its blocking threads are used. Their number depends on the program's queues, so they
        // must not count against the limit above.
        let feed_runtime = tokio::runtime::Builder::new_current_thread()
            .thread_name("web-feed")
            .build()?;
        let _entered = runtime.enter();
        let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(|stream| {
            // If this fails, small updates are only delayed.
            let _ = stream.set_nodelay(true);
        });

        let guard = Arc::new(AccessGuard::new()?);
        let app = Arc::new(AppState::new(workbench, feed_runtime.handle().clone()));
        runtime.spawn(live::publish_updates(Arc::clone(&app)));
        runtime.spawn(axum::serve(listener, build_router(app, Arc::clone(&guard))).into_future());
        Ok(Self {
            local_address,
            guard,
            runtimes: vec![runtime, feed_runtime],
        })
    }

    /// The page's URL, including the token. The API is under it, at `api/`.
    pub fn get_url(&self) -> String {
        format!(
            "http://{}/{}/",
            self.local_address,
            self.guard.token.as_str()
        )
    }

    /// Opens the page in `$BROWSER` or the system's browser. Works once.
    pub fn open_browser(&self) -> io::Result<()> {
        browser::open_url(&format!(
            "http://{}/{}",
            self.local_address,
            self.guard.ticket.as_str()
        ))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // A request that waits on a queue must not delay the exit.
        for runtime in self.runtimes.drain(..) {
            runtime.shutdown_background();
        }
    }
}

fn build_router(app: Arc<AppState>, guard: Arc<AccessGuard>) -> Router {
    let api = live::build_routes()
        .merge(queries::build_routes())
        .merge(socket::build_routes(queries::build_routes()))
        .merge(pins::build_routes())
        .merge(control::build_routes())
        .merge(feeds::build_routes())
        .merge(recordings::build_routes());
    let root = format!("/{}", guard.token.as_str());
    Router::new()
        .route(&format!("{root}/"), get(assets::serve_index))
        .route(&format!("{root}/{{*path}}"), get(assets::serve_file))
        .nest(&format!("{root}/api"), api)
        .layer(axum::middleware::from_fn_with_state(
            guard,
            auth::authorize_request,
        ))
        .with_state(app)
}
