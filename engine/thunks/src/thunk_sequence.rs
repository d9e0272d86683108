//! Reads command buffers from XLA:GPU's `thunk_sequence_after_thunk_passes.txt`.
//!
//! The file nests thunks by indentation and names only kernels, and XLA emits several thunks for
//! some instructions. So each of its sequences is aligned with the program's by name and by order.

use rustc_hash::FxHashSet;
use thunkscope_model::SequenceId;

use crate::{Action, Error, Parts, Thunk};

/// What a line of the file and a thunk must have in common to match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum MatchKey<'a> {
    While,
    Conditional,
    AsyncStart,
    AsyncDone,
    Named(&'a str),
    Unnamed,
}

struct XlaThunk<'a> {
    key: MatchKey<'a>,
    /// The line number of the enclosing `kCommandBuffer`.
    command_buffer: Option<u32>,
    /// The indexes of its nested sequences.
    children: Vec<usize>,
}

/// An enclosing line, and where the lines that are indented under it belong.
#[derive(Clone, Copy)]
struct Scope {
    indent: usize,
    /// The sequence that contains the line.
    outer_sequence: usize,
    /// `None` until a label such as `body:` starts a nested sequence.
    inner_sequence: Option<usize>,
    command_buffer: Option<u32>,
}

/// The kind and the remaining text of a line such as `007: kCopy [source | sink] kCopy`.
fn split_thunk_line(line: &str) -> Option<(&str, &str)> {
    let text =
        (line.trim_start_matches(|c: char| c.is_ascii_digit())).trim_start_matches([':', ' ']);
    let (kind, rest) = text.split_at(
        text.find(|c: char| !c.is_alphanumeric())
            .unwrap_or(text.len()),
    );
    (kind.strip_prefix('k')?.starts_with(char::is_uppercase)).then_some((kind, rest))
}

fn parse_key<'a>(kind: &str, rest: &'a str) -> MatchKey<'a> {
    match (kind, rest.split_once("profile_annotation=")) {
        ("kWhile", _) => MatchKey::While,
        ("kConditional", _) => MatchKey::Conditional,
        _ if kind.ends_with("Start") => MatchKey::AsyncStart,
        _ if kind.ends_with("Done") => MatchKey::AsyncDone,
        (_, Some((_, name))) => MatchKey::Named(name.split([',', ' ']).next().unwrap_or(name)),
        _ => MatchKey::Unnamed,
    }
}

/// Returns the sequences of `text`, the entry sequence first, with command buffers flattened.
fn parse_sequences(text: &str) -> Vec<Vec<XlaThunk<'_>>> {
    let mut sequences: Vec<Vec<XlaThunk>> = vec![Vec::new()];
    let mut scopes: Vec<Scope> = Vec::new();
    for (line_number, line) in (1..).zip(text.lines()) {
        let content = line.trim();
        let indent = line.len() - line.trim_start().len();
        let thunk_line = split_thunk_line(content);
        if thunk_line.is_none() && !content.ends_with(':') {
            continue;
        }
        // XLA prints `condition:` at column 0, directly after its while.
        if content != "condition:" {
            while scopes.pop_if(|scope| scope.indent >= indent).is_some() {}
        }
        let Some((kind, rest)) = thunk_line else {
            let child = sequences.len();
            if let Some(scope) = scopes.last_mut()
                && let Some(parent) = sequences[scope.outer_sequence].last_mut()
            {
                parent.children.push(child);
                scope.inner_sequence = Some(child);
                sequences.push(Vec::new());
            }
            continue;
        };
        let (sequence, command_buffer) =
            (scopes.last()).map_or((Some(0), None), |it| (it.inner_sequence, it.command_buffer));
        let Some(sequence) = sequence else {
            continue;
        };
        let mut scope = Scope {
            indent,
            outer_sequence: sequence,
            inner_sequence: None,
            command_buffer,
        };
        if kind == "kCommandBuffer" {
            (scope.inner_sequence, scope.command_buffer) = (Some(sequence), Some(line_number));
        } else {
            sequences[sequence].push(XlaThunk {
                key: parse_key(kind, rest),
                command_buffer,
                children: Vec::new(),
            });
        }
        scopes.push(scope);
    }
    sequences
}

/// For each of `thunks`, the index of its counterpart in `xla_thunks`. Returns `None` if a loop, a
/// conditional or every kernel name is missing from one side.
fn align_sequence(thunks: &[Thunk], xla_thunks: &[XlaThunk]) -> Option<Vec<Option<usize>>> {
    let xla_keys: FxHashSet<MatchKey> = xla_thunks.iter().map(|it| it.key).collect();
    let keys: Vec<MatchKey> = (thunks.iter())
        .map(|thunk| match thunk.action {
            Action::While { .. } => MatchKey::While,
            Action::Conditional { .. } => MatchKey::Conditional,
            Action::AsyncStart { .. } => MatchKey::AsyncStart,
            Action::AsyncDone { .. } => MatchKey::AsyncDone,
            _ if xla_keys.contains(&MatchKey::Named(&thunk.name)) => MatchKey::Named(&thunk.name),
            _ => MatchKey::Unnamed,
        })
        .collect();
    let known_keys: FxHashSet<MatchKey> = keys.iter().copied().collect();
    let is_named = |key: &MatchKey| matches!(key, MatchKey::Named(_));
    let is_control_flow = |key: &MatchKey| matches!(key, MatchKey::While | MatchKey::Conditional);
    let has_branches = |(key, _): &(MatchKey, usize)| is_control_flow(key);
    let xla_outline = xla_thunks.iter().map(|it| (it.key, it.children.len()));
    let outline =
        (keys.iter().zip(thunks)).map(|(&key, it)| (key, it.action.nested_sequences().len()));
    if !xla_outline
        .filter(has_branches)
        .eq(outline.filter(has_branches))
        || (xla_keys.iter().any(is_named) && !known_keys.iter().any(is_named))
    {
        return None;
    }

    let is_anchor = |key| is_control_flow(&key) || (is_named(&key) && known_keys.contains(&key));
    let mut cursor = 0_usize;
    let find_counterpart = |key| {
        // A sort and the copies before it share one name.
        if is_named(&key) && cursor > 0 && xla_thunks[cursor - 1].key == key {
            return Some(cursor - 1);
        }
        // A thunk with no name must not be matched beyond the next one that has a name.
        let offset = (xla_thunks[cursor..].iter())
            .position(|it| it.key == key || (!is_anchor(key) && is_anchor(it.key)))?;
        let index = Some(cursor + offset).filter(|&index| xla_thunks[index].key == key)?;
        let has_same_name = |it: &&XlaThunk| is_named(&key) && it.key == key;
        cursor = index
            + xla_thunks[index..]
                .iter()
                .take_while(has_same_name)
                .count()
                .max(1);
        Some(index)
    };
    Some(keys.iter().copied().map(find_counterpart).collect())
}

impl Parts {
    /// Sets [`Thunk::command_buffer`] from `text`, XLA's thunk sequence after its passes.
    ///
    /// # Errors
    /// If `text` lists no thunks, or those of another program. `self` then keeps the default rule.
    pub fn read_command_buffers(&mut self, text: &str) -> Result<(), Error> {
        let xla_sequences = parse_sequences(text);
        if xla_sequences[0].is_empty() {
            return Err(Error::Invalid("it lists no thunks".into()));
        }
        let mut pending: Vec<(SequenceId, usize)> = vec![(SequenceId::ENTRY, 0)];
        while let Some((id, xla_index)) = pending.pop() {
            let xla_thunks = &xla_sequences[xla_index];
            let Some(sequence) = self.sequences.get_mut(id) else {
                continue;
            };
            let counterparts = align_sequence(&sequence.thunks, xla_thunks).ok_or_else(|| {
                Error::Invalid(format!(
                    "its thunks do not match computation {}",
                    sequence.name
                ))
            })?;
            let mut previous: Option<(usize, Option<u32>)> = None;
            for (index, counterpart) in counterparts.into_iter().enumerate() {
                let Some(xla_thunk) = counterpart.map(|it| &xla_thunks[it]) else {
                    continue;
                };
                // Unmatched thunks between two members of a command buffer belong to it too.
                let first = match previous {
                    Some((last, buffer)) if buffer == xla_thunk.command_buffer => last + 1,
                    _ => index,
                };
                for thunk in &mut sequence.thunks[first..=index] {
                    thunk.command_buffer = xla_thunk.command_buffer;
                }
                previous = Some((index, xla_thunk.command_buffer));
                let children = sequence.thunks[index].action.nested_sequences().into_iter();
                pending.extend(children.zip(xla_thunk.children.iter().copied()));
            }
        }
        self.has_dumped_command_buffers = true;
        Ok(())
    }
}
