//! Progress on stderr. None of it is drawn unless stderr is a terminal.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use crate::output::{escape, tell};

static SCREEN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// A bar over this many bytes, or a running count of them. It is cleared when dropped.
pub(crate) fn bytes(length: Option<u64>) -> ProgressBar {
    match length {
        Some(length) => {
            show(ProgressBar::new(length), "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {msg}")
        }
        None => show(ProgressBar::no_length(), "{spinner} {bytes} {bytes_per_sec} {msg}"),
    }
}

pub(crate) fn records(length: u64) -> ProgressBar {
    show(ProgressBar::new(length), "{wide_bar} {human_pos}/{human_len} records")
}

pub(crate) fn spinner(message: impl Into<Cow<'static, str>>) -> ProgressBar {
    show(ProgressBar::no_length().with_message(escape(&message.into()).into_owned()), "{spinner} {wide_msg}")
}

fn show(bar: ProgressBar, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates above are valid");
    let bar = SCREEN.add(bar.with_style(style).with_finish(ProgressFinish::AndClear));
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}

/// Prints a remark above whatever is being drawn.
pub(crate) fn remark(text: impl std::fmt::Display) {
    around(|| tell(text));
}

/// Takes the bars off the screen while `print` runs.
pub(crate) fn around<T>(print: impl FnOnce() -> T) -> T {
    SCREEN.suspend(print)
}
