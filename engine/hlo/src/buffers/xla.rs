//! XLA's `*buffer-assignment.txt`.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::check::check_buffers;
use super::dataflow::{BufferLocation, Dataflow, format_value_name};
use super::{Allocation, AllocationKind, Buffers, Value, ValueId, in_place};
use crate::error::LINE_ENDS;
use crate::parse::cursor::{Cursor, ParseResult, fail_at};
use crate::{Error, InstrId, Module, Op, Shape};

/// One `value:` line.
struct ValueEntry {
    location: BufferLocation,
    size: usize,
    shape: Shape,
    span: Range<usize>,
}

#[derive(Default)]
struct AssignmentFile<'a> {
    allocations: Vec<Allocation>,
    values: FxHashMap<&'a str, ValueEntry>,
}

impl Buffers {
    /// Reads XLA's buffer assignment and checks it against the module; `origin` names it in errors.
    pub fn from_xla(module: &Module, text: &str, origin: &str) -> Result<Self, Error> {
        let mismatch_prefix = format!("this is not a buffer assignment of module {}", module.name);
        let make_error =
            |cause: String| Error::new(format!("{origin}: {mismatch_prefix}: {cause}"));
        let AssignmentFile {
            mut allocations,
            values: entries,
        } = parse_assignment(text).map_err(|parse_error| {
            Error::from_span(origin, text, parse_error.span, parse_error.message)
        })?;
        let mut dataflow = Dataflow::new(module).map_err(|error| make_error(error.to_string()))?;
        let async_results = find_async_results(module, &dataflow, &entries);

        let mut locations: Vec<Option<BufferLocation>> = vec![None; dataflow.values.len()];
        for id in dataflow.value_ids() {
            let group = dataflow.find_group(id).index();
            let value = &mut dataflow.values[id.index()];
            let entry = entries
                .get(&*get_xla_name(module, value))
                .or(async_results.get(&id).copied().flatten());
            let Some(entry) = entry else {
                if must_be_listed(module, value) && !async_results.contains_key(&id) {
                    return Err(make_error(format!("it has no value `{}`", value.name)));
                }
                continue;
            };
            let make_error = |cause: String| {
                Error::from_span(
                    origin,
                    text,
                    entry.span.clone(),
                    format!("{mismatch_prefix}: {cause}"),
                )
            };
            if !entry.shape.has_same_layout(&value.shape) {
                return Err(make_error(format!(
                    "the module defines `{}` as {:#}, not {:#}",
                    value.name, value.shape, entry.shape
                )));
            }
            if locations[group]
                .replace(entry.location)
                .is_some_and(|location| location != entry.location)
            {
                return Err(make_error(
                    "this value's location differs from that of its alias group in a loop or a conditional".into(),
                ));
            }
            value.size = entry.size;
        }

        let ids = dataflow.value_ids();
        let get_location = |id| {
            let first = dataflow.find_group(id).index();
            *locations[first].get_or_insert_with(|| {
                allocations.push(Allocation {
                    size: dataflow.values[first].size,
                    kind: AllocationKind::Temp,
                });
                (allocations.len() - 1, 0)
            })
        };
        let locations: Vec<BufferLocation> = ids.map(get_location).collect();
        for (a, b) in find_optional_aliases(module, &dataflow) {
            if locations[a.index()] == locations[b.index()] {
                dataflow.union_groups(a, b);
            }
        }
        let buffers = dataflow.into_buffers(allocations, &locations);
        check_buffers(module, &buffers).map_err(make_error)?;
        Ok(buffers)
    }
}

/// XLA omits the values that loops and conditionals only forward, and some bookkeeping values.
fn must_be_listed(module: &Module, value: &Value) -> bool {
    let definition = &module[value.defined_by];
    match definition.op {
        Op::Parameter(_) => definition.parent == module.entry,
        Op::While { .. } | Op::Conditional { .. } | Op::AsyncStart { .. } | Op::Unknown(_) => false,
        _ => true,
    }
}

/// The parser splits a tuple constant into elements, but XLA lists them under the tuple's name.
fn get_xla_name(module: &Module, value: &Value) -> std::sync::Arc<str> {
    match value.name.split_once(".element") {
        Some((tuple_name, path)) if matches!(module[value.defined_by].op, Op::Constant(_)) => {
            format!("{tuple_name}{{{}}}", path.replace(".element", ",")).into()
        }
        _ => value.name.clone(),
    }
}

/// Returns the results of async operations, each with the entry that lists it as a subshape of its
/// start. The subshape's index depends on the start's form, and the short text form may omit it.
fn find_async_results<'a>(
    module: &Module,
    dataflow: &Dataflow,
    entries: &'a FxHashMap<&str, ValueEntry>,
) -> FxHashMap<ValueId, Option<&'a ValueEntry>> {
    let mut results = FxHashMap::default();
    for start in &module.instructions {
        let Op::AsyncStart { computation } = start.op else {
            continue;
        };
        let root = module[computation].root;
        for (&value, path) in dataflow
            .get_values(root)
            .iter()
            .zip(module[root].shape.leaf_paths())
        {
            let prefixes: [&[usize]; 3] = [&[1], &[], &[0]];
            let entry = prefixes.iter().find_map(|prefix| {
                entries.get(&*format_value_name(
                    &start.name,
                    &[prefix, &path[..]].concat(),
                ))
            });
            results.insert(value, entry);
        }
    }
    results
}

/// Returns the pairs of values that form one alias group if XLA assigned them the same location.
fn find_optional_aliases(module: &Module, dataflow: &Dataflow) -> Vec<(ValueId, ValueId)> {
    let mut pairs = in_place::find_updated_values(module, dataflow);
    for alias in &module.aliases {
        let part = |id: InstrId, path| {
            module[id]
                .shape
                .get_subshape(path)
                .map_or_default(|(part, first)| {
                    &dataflow.get_values(id)[first..][..part.leaf_count()]
                })
        };
        let arguments = part(module.parameters()[alias.parameter], &alias.parameter_index);
        pairs.extend(
            arguments
                .iter()
                .copied()
                .zip(part(module.root(), &alias.output).iter().copied()),
        );
    }
    pairs
}

fn parse_assignment(text: &str) -> ParseResult<AssignmentFile<'_>> {
    let mut file = AssignmentFile::default();
    let file_cursor = Cursor::new(text);
    for line in file_cursor.remaining_text().split(LINE_ENDS) {
        let mut cursor = file_cursor.with_span(file_cursor.get_span(line));
        if cursor.eat_word("allocation") {
            let start = cursor.skip_space();
            if cursor.parse_unsigned()? != file.allocations.len() {
                return fail_at(
                    start..cursor.position,
                    format!("expected allocation {}", file.allocations.len()),
                );
            }
            file.allocations.push(parse_allocation(&mut cursor)?);
        } else if cursor.eat_str("value:") && !file.allocations.is_empty() {
            parse_value(&mut cursor, &mut file)?;
        } else if cursor.eat_str("Used values:") {
            break;
        }
    }
    Ok(file)
}

/// Reads the number after the next `label`.
fn parse_labelled_number(cursor: &mut Cursor, label: &str) -> ParseResult<usize> {
    if !cursor.remaining_text().contains(label) {
        return cursor.fail_expected(&format!("`{}` on this line", label.trim()));
    }
    cursor.skip_past(label);
    cursor.parse_unsigned()
}

/// `: size 2000, parameter 1, shape |f32[500]| at ShapeIndex {}:`
fn parse_allocation(cursor: &mut Cursor) -> ParseResult<Allocation> {
    let size = parse_labelled_number(cursor, " size ")?;
    let kind = match cursor.remaining_text() {
        attributes if attributes.contains(", parameter ") => {
            AllocationKind::Parameter(parse_labelled_number(cursor, ", parameter ")?)
        }
        attributes if attributes.contains(", constant") => AllocationKind::Constant,
        attributes if attributes.contains(", thread-local") => AllocationKind::ThreadLocal,
        attributes if attributes.contains(", maybe-live-out") => AllocationKind::Output,
        _ => AllocationKind::Temp,
    };
    Ok(Allocation { size, kind })
}

/// `<71 while.3{2} (phi) @0> (size=2000,offset=0): f32[500]{0}`
fn parse_value<'a>(cursor: &mut Cursor<'a>, file: &mut AssignmentFile<'a>) -> ParseResult<()> {
    cursor.expect(b'<')?;
    cursor.parse_unsigned()?;
    cursor.eat(b'%');
    let name = cursor.take_while(|byte| byte != b' ' && byte != b'>');
    let size = parse_labelled_number(cursor, "size=")?;
    let location = (
        file.allocations.len() - 1,
        parse_labelled_number(cursor, "offset=")?,
    );
    cursor.expect(b')')?;
    cursor.expect(b':')?;
    // A tuple's pointer table is never accessed.
    if cursor.peek() != Some(b'(') {
        file.values.insert(
            name,
            ValueEntry {
                location,
                size,
                shape: cursor.parse_shape()?,
                span: cursor.get_span(name),
            },
        );
    }
    Ok(())
}
