//! What the console reads from an address and from headers, for the fuzzer. Not a stable interface.

use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, header::COOKIE};

use crate::{caller, guard, instant, keys};

/// Whether the guard lets this request pass: an address, and then a line `NAME:VALUE` for each header.
pub fn read_request(text: &str) -> bool {
    let mut lines = text.lines();
    let Some(Ok(uri)) = lines.next().map(str::parse::<Uri>) else { return false };
    keys::typed(keys::in_path(&uri).1);
    if let Some(time) = keys::in_query(&uri, "time") {
        let _ = instant::parse("time", &String::from_utf8_lossy(&time));
    }
    let header = |line: &str| {
        let (name, value) = line.split_once(':')?;
        Some((name.parse::<HeaderName>().ok()?, value.parse().ok()?))
    };
    let headers: HeaderMap = lines.take(100).filter_map(header).collect();
    let hosts = guard::Hosts::new([127, 0, 0, 1].into(), std::iter::empty());
    guard::check(&hosts, &Method::GET, uri.path(), &headers).is_ok()
}

/// Whether this `Cookie` header, which need not be text, has a cookie named `session`.
pub fn read_cookies(line: &[u8]) -> bool {
    let headers = HeaderValue::from_bytes(line).into_iter().map(|value| (COOKIE, value)).collect();
    caller::cookie(&headers, "session").is_some()
}
