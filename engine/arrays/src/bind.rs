//! Binds the arrays of an `.npz` file to parameters and transfers.

use thunkscope_hlo::{ArrayShape, ElementType, Literal};

use crate::npz::NpyArray;
use crate::{Error, Npz};

/// A parameter or result array of a program.
pub struct Parameter {
    /// The keys that match it besides its index, in order of preference.
    pub names: Vec<String>,
    pub shape: ArrayShape,
}

/// One leaf of every transfer, stacked on the first axis.
pub struct StackedLeaf {
    pub ty: ElementType,
    /// The dimensions of one transfer.
    pub dims: Vec<usize>,
    pub transfer_count: usize,
    pub bytes: Vec<u8>,
}

impl StackedLeaf {
    pub fn get_transfer(&self, index: usize) -> &[u8] {
        let size = self.bytes.len() / self.transfer_count;
        &self.bytes[index * size..][..size]
    }

    pub fn into_literal(self) -> Literal {
        Literal::new(
            self.ty,
            &[&[self.transfer_count], &self.dims[..]].concat(),
            self.bytes,
        )
    }
}

/// `key@2` for device 2's part, in a program that has several.
pub fn format_device_key(key: &str, device: u16, device_count: u16) -> String {
    if device_count > 1 {
        format!("{key}@{device}")
    } else {
        key.to_owned()
    }
}

/// In the file of one process among several: the `s32` indices of that process's devices.
const DEVICES_KEY: &str = "thunkscope/devices";

impl Npz {
    /// False if the file was captured by a process that does not own `device`. Its keys without
    /// `@` then do not apply to `device` either.
    pub fn covers_device(&self, device: u16) -> bool {
        self.arrays.get(DEVICES_KEY).is_none_or(|devices| {
            (devices.bytes.as_chunks().0).contains(&i32::from(device).to_le_bytes())
        })
    }

    /// The first of `keys` that exists, preferring the array for `device` to the one for all
    /// devices.
    fn find_array(&self, keys: &[String], device: u16) -> Option<(&String, &NpyArray)> {
        let device_specific = keys
            .iter()
            .find_map(|key| self.arrays.get_key_value(&format!("{key}@{device}")));
        device_specific.or_else(|| keys.iter().find_map(|key| self.arrays.get_key_value(key)))
    }

    fn make_error(&self, message: String) -> Error {
        Error::invalid_content(&self.origin, message)
    }

    fn format_keys(&self) -> String {
        const MAX_LISTED_KEYS: usize = 12;
        let more = if self.arrays.len() > MAX_LISTED_KEYS {
            ", ..."
        } else {
            ""
        };
        let keys: Vec<&str> = self
            .arrays
            .keys()
            .take(MAX_LISTED_KEYS)
            .map(String::as_str)
            .collect();
        if keys.is_empty() {
            "no arrays".to_owned()
        } else {
            format!("{}{more}", keys.join(", "))
        }
    }

    /// Returns the arrays of `device`, keyed by `prefix` (`arg` or `out`) and their index, by name,
    /// or as `np.savez(file, a, b)` names them.
    pub fn bind_parameters(
        &self,
        prefix: &str,
        parameters: &[Parameter],
        device: u16,
    ) -> Result<Vec<Literal>, Error> {
        let count = parameters.len();
        let get_positional_keys =
            |index: usize| vec![format!("{prefix}{index}"), format!("arr_{index}")];
        let is_parameter_name =
            |key: &String| parameters.iter().any(|each| each.names.contains(key));
        if let Some((key, _)) = self
            .find_array(&get_positional_keys(count), device)
            .filter(|(key, _)| !is_parameter_name(key))
        {
            return Err(self.make_error(format!(
                "it holds {key}, but the program takes only {count} arrays \
                 (jit drops arguments that are not used)"
            )));
        }
        let bind = |(index, Parameter { names, shape }): (usize, &Parameter)| {
            let name = names.first().map_or_default(|name| format!(" ({name})"));
            let expected = format!("the program's {prefix}{index}{name} is {shape}");
            let keys = [get_positional_keys(index), names.clone()].concat();
            let Some((key, array)) = self.find_array(&keys, device) else {
                return Err(self.make_error(format!(
                    "{expected}, of {count} arrays in all, and the file has none for it on \
                     device {device}; it holds {}",
                    self.format_keys()
                )));
            };
            if array.resolve_element_type(shape.ty) != Some(shape.ty) || *array.dims != *shape.dims
            {
                let actual = array.format_shape(shape.ty);
                return Err(self.make_error(format!("{key} is {actual}, but {expected}")));
            }
            Ok(Literal::new(shape.ty, &shape.dims, array.bytes.clone()))
        };
        parameters.iter().enumerate().map(bind).collect()
    }

    /// Returns the arrays `{prefix}leaf0`, `{prefix}leaf1`, ... unchecked, since the queue rejects
    /// a wrong shape. `expected` gives the types of raw bytes.
    pub fn read_leaves(
        &self,
        prefix: &str,
        expected: &[ElementType],
        device: u16,
    ) -> Result<Vec<Literal>, Error> {
        let keys = |index: usize| {
            [
                format!("{prefix}leaf{index}"),
                format!("{prefix}arr_{index}"),
            ]
        };
        let typed = |(index, (key, array)): (usize, (&String, &NpyArray))| {
            let expected_type = expected.get(index).copied().unwrap_or(ElementType::Pred);
            let ty = array.resolve_element_type(expected_type).ok_or_else(|| {
                self.make_error(format!(
                    "{key} is {}, but the program takes {expected_type} there",
                    array.format_shape(expected_type)
                ))
            })?;
            Ok(Literal::new(ty, &array.dims, array.bytes.clone()))
        };
        (0..)
            .map_while(|index| self.find_array(&keys(index), device))
            .enumerate()
            .map(typed)
            .collect()
    }

    /// As [`Self::read_leaves`], each stacked over the same number of transfers.
    pub fn read_stacked_leaves(
        &self,
        prefix: &str,
        expected: &[ElementType],
        device: u16,
    ) -> Result<Vec<StackedLeaf>, Error> {
        let leaves = self.read_leaves(prefix, expected, device)?;
        let first = leaves.first().and_then(|leaf| leaf.dims().first().copied());
        let stack = |(index, leaf): (usize, Literal)| {
            let Some((&transfer_count, dims)) = leaf.dims().split_first() else {
                return Err(self.make_error(format!(
                    "{prefix}leaf{index} is a scalar, and needs a first axis that counts \
                     the transfers"
                )));
            };
            if Some(transfer_count) != first {
                return Err(self.make_error(format!(
                    "{prefix}leaf{index} holds {transfer_count} transfers on its first axis, and \
                     {prefix}leaf0 holds {}",
                    first.unwrap_or(0)
                )));
            }
            Ok(StackedLeaf {
                ty: leaf.ty(),
                dims: dims.to_vec(),
                transfer_count,
                bytes: leaf.into_bytes(),
            })
        };
        leaves.into_iter().enumerate().map(stack).collect()
    }

    /// The error for a file that has no leaves for any thunk.
    pub fn make_missing_leaves_error(&self) -> Error {
        self.make_error(format!(
            "it has no leaf0, nor THUNK/leaf0 for a thunk that takes infeed; it holds {}",
            self.format_keys()
        ))
    }
}
