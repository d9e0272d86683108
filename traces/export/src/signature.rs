//! Recognizes the files that [`crate::write_file`] writes.

/// In a Perfetto trace, the first packet's sequence id and the tag of its track descriptor.
const PERFETTO_FIELDS: &[u8] = b"\x50\x01\xe2\x03";

/// Whether `prefix`, the first bytes of a file, is the start of an export in any format.
pub fn is_exported_trace(prefix: &[u8]) -> bool {
    match prefix {
        // The tag of a packet, then its length as a varint of one or two bytes.
        [0x0a, ..0x80, fields @ ..] | [0x0a, _, _, fields @ ..]
            if fields.starts_with(PERFETTO_FIELDS) =>
        {
            true
        }
        _ => [&br#"{"resourceSpans":"#[..], br#"{"data":[{"traceID":"#]
            .iter()
            .any(|start| prefix.starts_with(start)),
    }
}
