//! Opens the user's browser.

use std::io;

pub(crate) fn open_url(url: &str) -> io::Result<()> {
    let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let has_browser = cfg!(any(target_os = "macos", windows))
        || ["BROWSER", "DISPLAY", "WAYLAND_DISPLAY"]
            .into_iter()
            .any(is_set);
    if !has_browser {
        // The system's default would be a text browser on this terminal.
        return Err(io::Error::other("there is no display"));
    }
    webbrowser::open(url)
}
