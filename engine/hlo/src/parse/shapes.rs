//! Parsers for shapes and literals.

use super::cursor::{Cursor, ParseResult, fail_at};
use crate::limits::{MAX_RANK, MAX_TUPLE_DEPTH};
use crate::{ArrayShape, Dims, ElementType, Layout, Literal, Shape};

impl Cursor<'_> {
    /// Whether a shape comes next, as opposed to a name.
    pub fn is_at_shape(&mut self) -> bool {
        match self.peek() {
            Some(b'(') => true,
            Some(b'%') => false,
            _ if self.remaining_text().starts_with("b(") => true,
            _ => {
                let mut lookahead = self.clone();
                lookahead.read_word();
                lookahead.peek_raw() == Some(b'[')
            }
        }
    }

    pub fn parse_shape(&mut self) -> ParseResult<Shape> {
        self.parse_nested_shape(0)
    }

    fn parse_nested_shape(&mut self, depth: usize) -> ParseResult<Shape> {
        let start = self.skip_space();
        if self.peek_raw() == Some(b'(') {
            if depth == MAX_TUPLE_DEPTH {
                return fail_at(
                    start..start + 1,
                    format!("tuples nest deeper than the limit of {MAX_TUPLE_DEPTH}"),
                );
            }
            return self
                .parse_list(b"()", |cursor| cursor.parse_nested_shape(depth + 1))
                .map(Shape::Tuple);
        }
        if self.eat_str("token[]") {
            return Ok(Shape::Token);
        }
        // A pinned buffer, `b(f32[2])`, has the same memory layout as its array.
        if depth < MAX_TUPLE_DEPTH && self.eat_str("b(") {
            let shape = self.parse_nested_shape(depth + 1)?;
            return self.expect(b')').map(|()| shape);
        }
        let ty = self.parse_keyword("a shape such as `f32[2,3]`", ElementType::from_name)?;
        let (mut dims, mut dynamic) = (Dims::new(), 0);
        self.parse_delimited(b"[]", |cursor| {
            if cursor.eat_str("<=") && dims.len() < MAX_RANK {
                dynamic |= 1 << dims.len();
            } else if cursor.peek_raw() == Some(b'?') {
                return cursor.fail_expected("a size: a dimension with no bound cannot be run");
            }
            cursor.parse_unsigned().map(|dim| dims.push(dim))
        })?;
        let layout = if self.is_at_layout() {
            self.parse_layout(ty)?
        } else {
            Layout::row_major(dims.len())
        };
        let array = ArrayShape {
            ty,
            dims,
            layout,
            dynamic_mask: dynamic,
        };
        array
            .validate()
            .or_else(|message| fail_at(start..self.position, message))?;
        Ok(array.into())
    }

    /// A brace after a signature's last shape opens the computation instead.
    fn is_at_layout(&self) -> bool {
        let mut lookahead = self.clone();
        lookahead.eat(b'{') && matches!(lookahead.peek(), Some(b'0'..=b'9' | b':' | b'}'))
    }

    fn parse_layout(&mut self, ty: ElementType) -> ParseResult<Layout> {
        let mut layout = Layout::row_major(0);
        self.expect(b'{')?;
        while self.peek().is_some_and(|byte| byte.is_ascii_digit()) {
            layout.minor_to_major.push(self.parse_unsigned()?);
            self.eat(b',');
        }
        if self.eat(b':') && self.peek() != Some(b'}') {
            let details = self.parse_raw_value()?;
            let number = |letter: &str| {
                let detail = details
                    .split_inclusive(')')
                    .find_map(|detail| detail.strip_prefix(letter))?;
                detail.trim_end_matches(')').parse::<usize>().ok()
            };
            layout.is_packed = ty.bits() < 8 && number("E(") == Some(ty.bits());
            layout.memory_space = number("S(")
                .and_then(|space| space.try_into().ok())
                .unwrap_or(0);
        }
        self.expect(b'}')?;
        Ok(layout)
    }

    /// An array's elements, or `None` for `{...}`.
    pub fn parse_literal(&mut self, shape: &ArrayShape) -> ParseResult<Option<Literal>> {
        let mut lookahead = self.clone();
        if lookahead.eat(b'{') && lookahead.eat_str("...") && lookahead.eat(b'}') {
            *self = lookahead;
            return Ok((shape.element_count() == 0).then(|| Literal::zeros(shape.ty, &shape.dims)));
        }
        // The text length bounds the reserved capacity, since the shape alone may specify
        // terabytes.
        let mut bytes = Vec::with_capacity(
            shape.element_count().min(self.remaining_text().len()) * shape.ty.bytes(),
        );
        if shape.element_count() == 0 {
            self.parse_raw_value()?;
        } else {
            self.parse_elements(shape.ty, &shape.dims, &mut bytes)?;
        }
        Ok(Some(Literal::new(shape.ty, &shape.dims, bytes)))
    }

    fn parse_elements(
        &mut self,
        ty: ElementType,
        dims: &[usize],
        bytes: &mut Vec<u8>,
    ) -> ParseResult<()> {
        let Some((&expected, inner)) = dims.split_first() else {
            if !ty.is_complex() {
                return self.parse_element(ty, bytes);
            }
            self.expect(b'(')?;
            self.parse_element(ty.component_type(), bytes)?;
            self.expect(b',')?;
            self.parse_element(ty.component_type(), bytes)?;
            return self.expect(b')');
        };
        let (start, mut found) = (self.skip_space(), 0);
        self.parse_delimited(b"{}", |cursor| {
            found += 1;
            cursor.parse_elements(ty, inner, bytes)
        })?;
        if found != expected {
            return fail_at(
                start..self.position,
                format!("this list has {found} items, but its dimension has {expected}"),
            );
        }
        Ok(())
    }

    fn parse_element(&mut self, ty: ElementType, bytes: &mut Vec<u8>) -> ParseResult<()> {
        let start = self.skip_space();
        let word = self.read_word();
        let code = match (ty.float_format(), ty.integer_range()) {
            (Some(format), _) if word.ends_with("nan") => {
                let nan = format.encode(if word.starts_with('-') {
                    -f64::NAN
                } else {
                    f64::NAN
                });
                let mantissa = (1 << format.mantissa_bits) - 1;
                if self.eat_str("(0x") {
                    let payload = u64::from_str_radix(self.read_word(), 16).ok();
                    self.expect(b')')?;
                    payload
                        .filter(|payload| (1..=mantissa).contains(payload))
                        .map(|payload| nan & !mantissa | payload)
                } else {
                    Some(nan)
                }
            }
            _ if ty == ElementType::F32 => {
                word.parse::<f32>().ok().map(|value| value.to_bits().into())
            }
            (Some(format), _) => word.parse().ok().map(|value| format.encode(value)),
            _ if word == "true" || word == "false" => Some((word == "true").into()),
            (_, range) => {
                let (min, max) = range.unwrap_or_default();
                word.parse::<i128>()
                    .ok()
                    .filter(|value| (min..=max).contains(value))
                    .map(|value| value as u64)
            }
        };
        let Some(code) = code else {
            self.position = start;
            return self.fail_expected(&format!("a value of type {ty}"));
        };
        bytes.extend_from_slice(&code.to_le_bytes()[..ty.bytes()]);
        Ok(())
    }
}
