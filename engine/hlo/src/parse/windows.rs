//! The attributes that describe slices, padding, windows and convolutions.

use super::cursor::{Cursor, ParseResult, fail_at};
use crate::{ConvDims, Dims, PadDim, SliceDim, WindowDim};

impl Cursor<'_> {
    /// `{[0:4], [1:9:2]}`
    pub fn parse_slice(&mut self) -> ParseResult<Vec<SliceDim>> {
        self.parse_list(b"{}", |cursor| {
            cursor.expect(b'[')?;
            let start = cursor.parse_unsigned()?;
            cursor.expect(b':')?;
            let limit = cursor.parse_unsigned()?;
            let stride = if cursor.eat(b':') {
                cursor.parse_unsigned()?
            } else {
                1
            };
            cursor.expect(b']').map(|()| SliceDim {
                start,
                limit,
                stride,
            })
        })
    }

    /// Items with an `x` between them.
    fn parse_x_separated<T>(
        &mut self,
        mut parse_item: impl FnMut(&mut Self) -> ParseResult<T>,
    ) -> ParseResult<Vec<T>> {
        let mut items = vec![parse_item(self)?];
        while self.peek_raw() == Some(b'x') {
            self.position += 1;
            items.push(parse_item(self)?);
        }
        Ok(items)
    }

    /// `0_0x1_-2_3`
    pub fn parse_padding(&mut self) -> ParseResult<Vec<PadDim>> {
        self.parse_x_separated(|cursor| {
            let low = cursor.parse_integer()?;
            cursor.expect(b'_')?;
            let high = cursor.parse_integer()?;
            let interior = if cursor.eat(b'_') {
                cursor.parse_unsigned()?
            } else {
                0
            };
            Ok(PadDim {
                low,
                high,
                interior,
            })
        })
    }

    /// `{size=3x3 stride=2x2 pad=1_1x1_1}`
    pub fn parse_window(&mut self) -> ParseResult<Vec<WindowDim>> {
        let mut window: Vec<WindowDim> = Vec::new();
        self.parse_fields(|key, cursor| {
            let values = match key {
                "pad" => cursor
                    .parse_padding()?
                    .iter()
                    .map(|pad| (0, pad.low, pad.high))
                    .collect(),
                _ => cursor.parse_x_separated(|cursor| Ok((cursor.parse_unsigned()?, 0, 0)))?,
            };
            if window.is_empty() {
                window.resize(values.len(), WindowDim::default());
            } else if window.len() != values.len() {
                return fail_at(
                    cursor.get_span(key),
                    format!("the window has {} dimensions", window.len()),
                );
            }
            for (dim, (value, low, high)) in window.iter_mut().zip(values) {
                match key {
                    "size" => dim.size = value,
                    "stride" => dim.stride = value,
                    "pad" => (dim.pad_low, dim.pad_high) = (low, high),
                    "lhs_dilate" => dim.base_dilation = value,
                    "rhs_dilate" => dim.window_dilation = value,
                    "rhs_reversal" => dim.reversed = value != 0,
                    _ => return fail_at(cursor.get_span(key), "a window has no such field"),
                }
            }
            Ok(())
        })?;
        Ok(window)
    }

    /// `b01f_01io->b01f`
    pub fn parse_dim_labels(&mut self) -> ParseResult<ConvDims> {
        let text = self.parse_raw_value()?;
        let dims = || {
            let (operands, output) = text.split_once("->")?;
            let (input, kernel) = operands.split_once('_')?;
            let (input_batch, input_feature, input_spatial) = find_labels(input, 'b', 'f')?;
            let (kernel_input_feature, kernel_output_feature, kernel_spatial) =
                find_labels(kernel, 'i', 'o')?;
            let (output_batch, output_feature, output_spatial) = find_labels(output, 'b', 'f')?;
            (input.len() == kernel.len() && input.len() == output.len()).then_some(ConvDims {
                input_batch,
                input_feature,
                input_spatial,
                kernel_input_feature,
                kernel_output_feature,
                kernel_spatial,
                output_batch,
                output_feature,
                output_spatial,
            })
        };
        dims().map_or_else(
            || {
                fail_at(
                    self.get_span(text),
                    "expected labels such as `b01f_01io->b01f`",
                )
            },
            Ok,
        )
    }
}

/// Returns the indices of `first`, `second` and the digits from 0 up, which together must fill
/// `text`.
fn find_labels(text: &str, first: char, second: char) -> Option<(usize, usize, Dims)> {
    let spatial =
        (0..text.len().checked_sub(2)?).map(|digit| text.find(char::from_digit(digit as u32, 10)?));
    Some((
        text.find(first)?,
        text.find(second)?,
        spatial.collect::<Option<_>>()?,
    ))
}
