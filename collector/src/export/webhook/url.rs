//! A webhook's URL. Whoever has it can post, so it is in no flag, log or error.

use std::{
    env, fmt, fs, io,
    path::{Path, PathBuf},
};

use gpuvitals_telemetry::TlsError;
use reqwest::Url;

const VARIABLE: &str = "GPUVITALS_WEBHOOK";

#[derive(Clone)]
pub struct WebhookUrl(pub(super) Url);

#[derive(Debug, thiserror::Error)]
pub enum WebhookError {
    #[error("cannot read the webhook's URL from {}: {reason}", file.display())]
    Unreadable { file: PathBuf, reason: io::Error },
    #[error("--webhook-file takes a file that holds the URL, since other users can see flags")]
    InFlag,
    #[error("{0} must hold one http or https URL, and nothing else")]
    Malformed(String),
    #[error("cannot call the webhook")]
    Tls(#[from] TlsError),
}

impl WebhookUrl {
    /// From `file`, or else from `GPUVITALS_WEBHOOK`.
    pub fn configured(file: Option<&Path>) -> Result<Option<Self>, WebhookError> {
        let Some(file) = file else {
            let text = env::var(VARIABLE).ok().filter(|text| !text.is_empty());
            return text.map(|text| Self::parse(text.into(), VARIABLE)).transpose();
        };
        if file.to_string_lossy().contains("://") {
            return Err(WebhookError::InFlag);
        }
        let bytes = fs::read(file)
            .map_err(|reason| WebhookError::Unreadable { file: file.into(), reason })?;
        Self::parse(bytes, file.display()).map(Some)
    }

    fn parse(mut bytes: Vec<u8>, source: impl ToString) -> Result<Self, WebhookError> {
        // What UTF-16 adds to ASCII. No URL in UTF-8 has these.
        bytes.retain(|byte| ![0, 0xfe, 0xff].contains(byte));
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_start_matches('\u{feff}').trim();
        let url = Url::parse(text).ok().filter(|url| {
            ["http", "https"].contains(&url.scheme()) && !text.contains(char::is_whitespace)
        });
        url.map(Self).ok_or_else(|| WebhookError::Malformed(source.to_string()))
    }
}

impl fmt::Debug for WebhookUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("WebhookUrl(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_however_it_was_saved_and_must_hold_one_url() {
        let read = |bytes: Vec<u8>| WebhookUrl::parse(bytes, "").ok().map(|url| url.0.to_string());
        let (url, saved) =
            ("https://hooks.example/T1/key", "\u{feff}https://hooks.example/T1/key\r\n");
        let utf16 = |order: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(order).collect();
        for bytes in [url.into(), saved.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            assert_eq!(read(bytes).as_deref(), Some(url));
        }
        for text in ["", "hooks.example/key", "file:///key", "https://a/1\nhttps://a/2"] {
            assert_eq!(read(text.into()), None, "{text}");
        }
    }
}
