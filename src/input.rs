//! Opens the files that users name. This is the one place where their bytes become text.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub(crate) struct EncodingArgs {
    /// The encoding of a file without a byte-order mark, as in windows-1252 or utf-16le
    /// [default: utf-8]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("expected a name such as windows-1252, shift_jis or utf-16le")
}

impl EncodingArgs {
    /// Gives UTF-8. Input that claims no other encoding passes unchecked, so that its reader can
    /// say which line is invalid.
    pub(crate) fn decode(self, input: impl Read) -> impl Read {
        DecodeReaderBytesBuilder::new()
            .encoding(self.encoding.filter(|_| self.transcodes()))
            .bom_override(true)
            .utf8_passthru(!self.transcodes())
            .strip_bom(true)
            .build(input)
    }

    pub(crate) fn transcodes(self) -> bool {
        self.encoding.is_some_and(|encoding| encoding != encoding_rs::UTF_8)
    }
}

/// Reads a settings file or a suite.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    const MOST_MIB: u64 = 4;
    let mut input = EncodingArgs::default().decode(File::open(path)?).take(MOST_MIB << 20);
    let text = io::read_to_string(&mut input);
    if input.limit() == 0 {
        Err(io::Error::other(format!("it is over {MOST_MIB} MiB")))
    } else {
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_comes_before_the_flag() {
        let decoded = |label: Option<&str>, bytes: &[u8]| {
            let args = EncodingArgs { encoding: label.map(|label| encoding(label).unwrap()) };
            io::read_to_string(args.decode(bytes)).ok()
        };
        for label in [None, Some("koi8-r")] {
            for marked in
                [&b"\xef\xbb\xbfn\xc3\xa9"[..], b"\xff\xfen\0\xe9\0", b"\xfe\xff\0n\0\xe9"]
            {
                assert_eq!(decoded(label, marked).unwrap(), "né");
            }
        }
        assert_eq!(decoded(Some("windows-1252"), b"n\xe9").unwrap(), "né");
        assert_eq!(decoded(Some("koi8-r"), b"n\xe9").unwrap(), "nИ");
        assert_eq!(decoded(None, b"n\xe9"), None);
    }
}
