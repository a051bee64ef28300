//! The console's files, which are compiled in as they are written.

use axum::{
    extract::Path,
    http::header::CONTENT_TYPE,
    response::{Html, IntoResponse, Response},
};

use crate::failure::no_route;

macro_rules! embed {
    ($($path:literal,)*) => { &[$(($path, include_str!(concat!("../assets/", $path)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "css/chart.css",
    "css/editor.css",
    "css/frame.css",
    "css/graph.css",
    "css/theme.css",
    "css/widgets.css",
    "icon.svg",
    "js/api.js",
    "js/chart.js",
    "js/dom.js",
    "js/editor.js",
    "js/format.js",
    "js/frame.js",
    "js/graph.js",
    "js/icons.js",
    "js/json.js",
    "js/layout.js",
    "js/main.js",
    "js/pages/cluster.js",
    "js/pages/groups.js",
    "js/pages/job.js",
    "js/pages/jobs.js",
    "js/pages/login.js",
    "js/pages/records.js",
    "js/pages/sql.js",
    "js/pages/tables.js",
    "js/pages/topic.js",
    "js/pages/topics.js",
    "js/progress.js",
    "js/series.js",
    "js/statements.js",
    "js/topology.js",
    "js/widgets.js",
];

pub(crate) async fn index() -> Html<&'static str> {
    Html(include_str!("../assets/index.html"))
}

pub(crate) async fn file(Path(path): Path<String>) -> Response {
    let Some((_, content)) = FILES.iter().find(|(name, _)| *name == path) else {
        return no_route().await.into_response();
    };
    let label = match path.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    ([(CONTENT_TYPE, label)], *content).into_response()
}
