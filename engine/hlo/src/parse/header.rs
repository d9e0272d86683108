//! The `HloModule` line, and the check that it matches the computations after it.

use super::Parser;
use super::cursor::{Cursor, ParseResult, fail_at};
use crate::{InputOutputAlias, Module, Shape};

#[derive(Default)]
pub(super) struct Header<'a> {
    pub replica_count: Option<usize>,
    pub partition_count: Option<usize>,
    /// The text of `entry_computation_layout`.
    entry_layout: Option<&'a str>,
}

impl<'a> Parser<'a> {
    pub(super) fn parse_header(&mut self) -> ParseResult<Header<'a>> {
        let cursor = &mut self.cursor;
        self.module.name = cursor
            .parse_raw_value()?
            .trim_start_matches('%')
            .trim_end_matches(':')
            .to_owned();
        let mut header = Header::default();
        while cursor.eat(b',') {
            match cursor.parse_attribute_name()? {
                "is_scheduled" => self.module.is_scheduled = cursor.parse_bool()?,
                "replica_count" => header.replica_count = Some(cursor.parse_unsigned()?),
                "num_partitions" => header.partition_count = Some(cursor.parse_unsigned()?),
                "entry_computation_layout" => header.entry_layout = Some(cursor.parse_raw_value()?),
                "input_output_alias" => {
                    let aliases =
                        cursor
                            .parse_aliases()?
                            .into_iter()
                            .map(|alias| InputOutputAlias {
                                output: alias.output,
                                parameter: alias.operand,
                                parameter_index: alias.operand_index,
                            });
                    self.module.aliases = aliases.collect();
                }
                _ => drop(cursor.parse_raw_value()?),
            }
        }
        Ok(header)
    }
}

impl Header<'_> {
    /// Whether XLA printed the text, in which case it had an `ENTRY`. A truncated text may end with
    /// a callee that has the entry's signature, so the signature alone does not decide.
    ///
    /// `has_sigil` is whether the name of the last computation starts with `%`.
    pub(super) fn is_printed_by_xla(&self, module: &Module, has_sigil: bool) -> bool {
        let suffix = module[module.entry].name.rsplit_once('.');
        let has_unique_id = suffix.is_some_and(|(_, id)| id.parse::<u64>().is_ok());
        let is_from_jax = ["jit_", "pmap_"]
            .iter()
            .any(|it| module.name.starts_with(it));
        let has_layout = self.entry_layout.is_some();
        (module.is_scheduled && has_layout)
            || ((module.is_scheduled || has_layout || is_from_jax) && (has_sigil || has_unique_id))
    }

    /// Checks the entry computation's types and dimensions against `entry_computation_layout`.
    pub(super) fn check_entry_layout(&self, module: &Module, cursor: &Cursor) -> ParseResult<()> {
        let Some(span) = self.entry_layout.map(|text| cursor.get_span(text)) else {
            return Ok(());
        };
        let mut cursor = cursor.with_span(span.clone());
        cursor.expect(b'{')?;
        let parameters = cursor.parse_list(b"()", Cursor::parse_shape)?;
        cursor.expect(b'-')?;
        cursor.expect(b'>')?;
        let result = cursor.parse_shape()?;

        let entry = &module[module.entry];
        let reject = |declared: String, actual: String| {
            let message = format!(
                "entry_computation_layout declares {declared}, but computation `{}` has {actual}; \
                 the text may be truncated or edited",
                entry.name
            );
            fail_at(span.clone(), message)
        };
        let check_shape = |role: &str, declared: &Shape, actual: &Shape| {
            if declared.is_compatible(actual) {
                return Ok(());
            }
            reject(format!("{role} as {declared}"), actual.to_string())
        };
        if parameters.len() != entry.parameters.len() {
            let declared = format!("a parameter count of {}", parameters.len());
            return reject(declared, entry.parameters.len().to_string());
        }
        for (index, (declared, &id)) in parameters.iter().zip(&entry.parameters).enumerate() {
            check_shape(&format!("parameter {index}"), declared, &module[id].shape)?;
        }
        check_shape("the result", &result, &module[entry.root].shape)
    }
}
