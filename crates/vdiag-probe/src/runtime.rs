//! The one async runtime, which all connections of the process share.

use std::io;
use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

use crate::Error;

/// Its worker closes a connection as soon as the reply is dropped, which is what tells a server to stop generating.
static RUNTIME: LazyLock<io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).thread_name("vdiag-http").enable_all().build());

pub(crate) fn runtime() -> Result<&'static Runtime, Error> {
    RUNTIME.as_ref().map_err(|error| Error::invalid(format!("no connection can be made ({error})")))
}
