//! Ctrl-C and its relatives.

use futures_util::FutureExt;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::error::{Context, Result};

/// From its creation, SIGINT and SIGTERM no longer end the process.
pub(crate) struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl StopSignals {
    pub fn catch() -> Result<Self> {
        let catch = |kind| signal(kind).context("cannot catch signals");
        Ok(Self { interrupt: catch(SignalKind::interrupt())?, terminate: catch(SignalKind::terminate())? })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}

/// Resolves at the first signal. A second one ends the process, which may be stuck writing to a pipe.
pub(crate) fn stop_request() -> Result<impl Future<Output = ()> + Unpin> {
    let mut signals = StopSignals::catch()?;
    let (request, requested) = tokio::sync::oneshot::channel::<()>();
    tokio::spawn(async move {
        signals.next().await;
        drop(request);
        signals.next().await;
        std::process::exit(1);
    });
    Ok(requested.map(drop))
}
