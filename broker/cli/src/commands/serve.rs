//! `logmill serve`.

use std::io;

use logmill_broker::{Listeners, Node};

use crate::App;
use crate::error::{Failure, Result};
use crate::output::print;
use crate::settings::Settings;
use crate::signals::stop_request;

pub(crate) async fn run(settings: &Settings, app: App) -> Result {
    let mut config = settings.node_config()?;
    app.equip(&mut config);
    let (id, stop) = (config.node_id, stop_request()?);
    crate::logging::start(&settings.logging);
    if settings.stop_with_stdin {
        std::thread::spawn(exit_when_stdin_closes);
    }
    let listeners = Listeners::bind(&config).map_err(Failure::new)?;
    let kafka = settings.kafka_listener(&config)?;
    kafka.iter().for_each(|kafka| kafka.publish(&mut config));
    let http = crate::http::bind(settings, &config)?;
    let node = Node::start_on(listeners, config).await.map_err(Failure::new)?;
    let kafka_address = kafka.as_ref().map_or("off".to_owned(), |kafka| kafka.address().to_string());
    kafka.map(|kafka| kafka.serve(node.broker())).transpose().map_err(Failure::new)?;
    let http_address = crate::http::serve(http, node.broker())?;
    // A node whose stdout is closed or full has no reason to stop.
    let _ = print(format_args!(
        "node {id} listening: clients={} peers={} kafka={kafka_address} http={http_address}",
        node.client_address(),
        node.peer_address()
    ));
    let outcome = tokio::select! {
        outcome = end_of(&node) => outcome,
        () = stop => Ok(()),
    };
    tracing::info!("stopping");
    node.stop().await;
    outcome
}

/// Being removed while it runs is a node's planned end, which a supervisor should not answer with a restart.
async fn end_of(node: &Node) -> Result {
    node.ready().await.map_err(Failure::new)?;
    match node.failed().await {
        removed @ logmill_broker::NodeError::Removed(_) => {
            tracing::info!("{removed}");
            Ok(())
        }
        error => Err(Failure::new(error)),
    }
}

/// Whoever started the node is gone, and its peers with it, so there is nobody to hand over to.
fn exit_when_stdin_closes() {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    std::process::exit(0);
}
