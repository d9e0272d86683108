//! Reads the log of host callback calls that `capture` writes.
//!
//! The file is [`MAGIC`] followed by records in order of completion. A record's header holds, in
//! little-endian order, its kind (`u8`), the callback's index (`u32`), and the byte counts of the
//! operands and the payload (`u64` each). The operands and the payload follow. Arrays are
//! concatenated in logical order, and their shapes are those of the program's custom call.

use std::path::Path;

use crate::Error;

const MAGIC: &[u8] = b"thunkscope callbacks 1\n";
const RESULTS: u8 = 0;
const EXCEPTION: u8 = 1;
const TRUNCATION: u8 = 2;

#[derive(Debug, PartialEq, Eq)]
pub struct CallbackCall {
    /// The `index` attribute of the custom call.
    pub callback_index: u32,
    /// Empty if the order of the calls is enough to identify their callers.
    pub operands: Vec<u8>,
    /// The result arrays, or the message of the Python exception.
    pub outcome: Result<Vec<u8>, String>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct CallbackLog {
    pub calls: Vec<CallbackCall>,
    /// Why recording stopped before the end of the call, if it did.
    pub truncation_reason: Option<String>,
}

impl CallbackLog {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let bytes = std::fs::read(path).map_err(Error::map_read_error(path))?;
        Self::parse(&bytes).map_err(|message| Error::invalid_content(path.display(), message))
    }

    /// A partial last record is expected of a process that is still running or was killed.
    fn parse(bytes: &[u8]) -> Result<Self, String> {
        let mut log = Self::default();
        let mut rest = match bytes.strip_prefix(MAGIC) {
            Some(records) => records,
            None if MAGIC.starts_with(bytes) => &[],
            None => return Err("not a callback log of `thunkscope capture`".into()),
        };
        while let Some((kind, callback_index, operands, payload)) = read_record(&mut rest) {
            let decode_text = || String::from_utf8_lossy(payload).into_owned();
            let outcome = match kind {
                RESULTS => Ok(payload.to_vec()),
                EXCEPTION => Err(decode_text()),
                TRUNCATION => {
                    log.truncation_reason = Some(decode_text());
                    break;
                }
                _ => {
                    return Err(format!(
                        "record {} has unknown kind {kind}",
                        log.calls.len()
                    ));
                }
            };
            log.calls.push(CallbackCall {
                callback_index,
                operands: operands.to_vec(),
                outcome,
            });
        }
        Ok(log)
    }
}

fn read_record<'a>(bytes: &mut &'a [u8]) -> Option<(u8, u32, &'a [u8], &'a [u8])> {
    let (&kind, rest) = bytes.split_first()?;
    let (&index, rest) = rest.split_first_chunk()?;
    let (&operand_size, rest) = rest.split_first_chunk()?;
    let (&payload_size, rest) = rest.split_first_chunk()?;
    let decode_size = |size| usize::try_from(u64::from_le_bytes(size)).ok();
    let (operands, rest) = rest.split_at_checked(decode_size(operand_size)?)?;
    let (payload, rest) = rest.split_at_checked(decode_size(payload_size)?)?;
    *bytes = rest;
    Some((kind, u32::from_le_bytes(index), operands, payload))
}
