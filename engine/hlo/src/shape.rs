//! Shapes and layouts.

use std::fmt;

use smallvec::SmallVec;

use crate::ElementType;
use crate::limits::{MAX_ARRAY_BYTES, MAX_RANK};

/// Sizes of dimensions, or a list of dimension numbers.
pub type Dims = SmallVec<usize, 4>;

/// The memory layout of an array. Tiles are parsed and ignored: every array is dense here.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// A permutation of the dimension numbers, the one that varies fastest first.
    pub minor_to_major: Dims,
    /// `E(4)` and the like: elements narrower than a byte share bytes, the first in the low bits.
    /// Otherwise each occupies the low bits of its own byte.
    pub is_packed: bool,
    /// `S(n)`; 0 is device memory.
    pub memory_space: u8,
}

impl Layout {
    pub fn row_major(rank: usize) -> Self {
        Self {
            minor_to_major: (0..rank).rev().collect(),
            is_packed: false,
            memory_space: 0,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ArrayShape {
    pub ty: ElementType,
    /// For a dynamic dimension (`<=4`), its bound.
    pub dims: Dims,
    pub layout: Layout,
    /// Bit `d` is set if dimension `d` is dynamic.
    pub dynamic_mask: u64,
}

impl ArrayShape {
    /// A row-major array.
    pub fn new(ty: ElementType, dims: &[usize]) -> Self {
        Self {
            ty,
            dims: dims.into(),
            layout: Layout::row_major(dims.len()),
            dynamic_mask: 0,
        }
    }

    pub fn scalar(ty: ElementType) -> Self {
        Self::new(ty, &[])
    }

    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    pub fn element_count(&self) -> usize {
        self.dims.iter().product()
    }

    /// Bits from one element to the next in memory.
    pub fn element_bits(&self) -> usize {
        if self.layout.is_packed {
            self.ty.bits()
        } else {
            self.ty.bytes() * 8
        }
    }

    pub fn byte_size(&self) -> usize {
        (self.element_count() * self.element_bits()).div_ceil(8)
    }

    /// Per logical dimension, the elements from one index to the next in memory.
    pub fn strides(&self) -> Dims {
        let mut strides: Dims = smallvec::from_elem(0, self.rank());
        let mut stride = 1;
        for &dim in &self.layout.minor_to_major {
            strides[dim] = stride;
            stride *= self.dims[dim];
        }
        strides
    }

    /// Whether memory order is logical order, whatever the layout says of dimensions of size 1.
    pub fn is_row_major(&self) -> bool {
        let order = self
            .layout
            .minor_to_major
            .iter()
            .filter(|&&dim| self.dims[dim] != 1);
        self.element_count() == 0 || order.rev().is_sorted()
    }

    /// Whether the shapes are equal, ignoring layout.
    pub fn is_compatible(&self, other: &Self) -> bool {
        self.ty == other.ty && self.dims == other.dims
    }

    /// Whether the shapes are compatible and store every element at the same memory offset.
    pub fn has_same_layout(&self, other: &Self) -> bool {
        let order = |shape: &Self| -> Dims {
            shape
                .layout
                .minor_to_major
                .iter()
                .copied()
                .filter(|&dim| shape.dims[dim] != 1)
                .collect()
        };
        self.is_compatible(other)
            && (self.layout == other.layout
                || self.element_count() == 0
                || self.layout.is_packed == other.layout.is_packed && order(self) == order(other))
    }

    /// Checks the limits under which sizes and strides cannot overflow, and the layout.
    pub fn validate(&self) -> Result<(), String> {
        if self.rank() > MAX_RANK {
            return Err(format!(
                "rank {} is over the limit of {MAX_RANK}",
                self.rank()
            ));
        }
        // Zero dimensions count as 1, so that the strides of an empty array are bounded too.
        let bytes = self
            .dims
            .iter()
            .try_fold(self.ty.bytes(), |bytes, &dim| bytes.checked_mul(dim.max(1)));
        if bytes.is_none_or(|bytes| bytes > MAX_ARRAY_BYTES) {
            return Err(format!(
                "the array is over the limit of {} TiB",
                MAX_ARRAY_BYTES >> 40
            ));
        }
        let order = &self.layout.minor_to_major;
        if order.len() != self.rank() || !(0..self.rank()).all(|dim| order.contains(&dim)) {
            return Err(format!(
                "the layout must name each of the {} dimensions once",
                self.rank()
            ));
        }
        if self.layout.is_packed && !matches!(self.ty.bits(), 1 | 2 | 4) {
            return Err(format!("elements of type {} cannot be packed", self.ty));
        }
        Ok(())
    }
}

/// `f32[2,3]`; the alternate form `{:#}` adds the layout.
impl fmt::Display for ArrayShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[", self.ty)?;
        for (index, dim) in self.dims.iter().enumerate() {
            let comma = if index > 0 { "," } else { "" };
            let is_dynamic = index < MAX_RANK && self.dynamic_mask >> index & 1 == 1;
            write!(f, "{comma}{}{dim}", if is_dynamic { "<=" } else { "" })?;
        }
        f.write_str("]")?;
        let Layout {
            minor_to_major,
            is_packed,
            memory_space,
        } = &self.layout;
        let has_details = *is_packed || *memory_space != 0;
        if !f.alternate() || self.rank() == 0 && !has_details {
            return Ok(());
        }
        write!(
            f,
            "{{{}{}",
            Joined(minor_to_major, ","),
            if has_details { ":" } else { "" }
        )?;
        if *is_packed {
            write!(f, "E({})", self.ty.bits())?;
        }
        if *memory_space != 0 {
            write!(f, "S({memory_space})")?;
        }
        f.write_str("}")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    Array(ArrayShape),
    Tuple(Vec<Shape>),
    Token,
}

impl Shape {
    pub fn as_array(&self) -> Option<&ArrayShape> {
        match self {
            Self::Array(array) => Some(array),
            _ => None,
        }
    }

    pub fn as_tuple(&self) -> Option<&[Shape]> {
        match self {
            Self::Tuple(elements) => Some(elements),
            _ => None,
        }
    }

    /// A tuple's elements; any other shape is its own single element.
    pub fn elements(&self) -> &[Shape] {
        self.as_tuple().unwrap_or(std::slice::from_ref(self))
    }

    /// Arrays and tokens, depth first.
    pub fn leaves(&self) -> impl Iterator<Item = &Shape> {
        let mut stack: SmallVec<_, 4> = SmallVec::new();
        stack.push(std::slice::from_ref(self).iter());
        std::iter::from_fn(move || {
            loop {
                match stack.last_mut()?.next() {
                    Some(Self::Tuple(elements)) => stack.push(elements.iter()),
                    Some(leaf) => return Some(leaf),
                    None => drop(stack.pop()),
                }
            }
        })
    }

    /// The leaves that are arrays, depth first.
    pub fn arrays(&self) -> impl Iterator<Item = &ArrayShape> {
        self.leaves().filter_map(Self::as_array)
    }

    pub fn leaf_count(&self) -> usize {
        match self {
            Self::Tuple(elements) => elements.iter().map(Self::leaf_count).sum(),
            _ => 1,
        }
    }

    /// Returns the subshape at `path`, a list of tuple indices, and the index of its first leaf.
    pub fn get_subshape(&self, path: &[usize]) -> Option<(&Shape, usize)> {
        path.iter().try_fold((self, 0), |(shape, first), &index| {
            let elements = shape.as_tuple()?;
            let element = elements.get(index)?;
            Some((
                element,
                first
                    + elements[..index]
                        .iter()
                        .map(Self::leaf_count)
                        .sum::<usize>(),
            ))
        })
    }

    /// The path of tuple indices to each leaf, depth first.
    pub fn leaf_paths(&self) -> Vec<Dims> {
        let Self::Tuple(elements) = self else {
            return vec![Dims::new()];
        };
        let mut paths = Vec::with_capacity(elements.len());
        for (index, element) in elements.iter().enumerate() {
            paths.extend(element.leaf_paths().into_iter().map(|mut path| {
                path.insert(0, index);
                path
            }));
        }
        paths
    }

    /// Bytes of all leaves, with no tuple tables.
    pub fn byte_size(&self) -> usize {
        match self {
            Self::Array(array) => array.byte_size(),
            Self::Tuple(elements) => {
                (elements.iter().map(Self::byte_size)).fold(0, usize::saturating_add)
            }
            Self::Token => 0,
        }
    }

    /// Whether the shapes are equal, ignoring layouts.
    pub fn is_compatible(&self, other: &Self) -> bool {
        self.matches_with(other, ArrayShape::is_compatible)
    }

    /// Whether the shapes are compatible and store every element at the same memory offset.
    pub fn has_same_layout(&self, other: &Self) -> bool {
        self.matches_with(other, ArrayShape::has_same_layout)
    }

    fn matches_with(
        &self,
        other: &Self,
        arrays_match: fn(&ArrayShape, &ArrayShape) -> bool,
    ) -> bool {
        match (self, other) {
            (Self::Array(a), Self::Array(b)) => arrays_match(a, b),
            (Self::Tuple(a), Self::Tuple(b)) => {
                a.len() == b.len()
                    && a.iter()
                        .zip(b)
                        .all(|(a, b)| a.matches_with(b, arrays_match))
            }
            (Self::Token, Self::Token) => true,
            _ => false,
        }
    }
}

impl From<ArrayShape> for Shape {
    fn from(array: ArrayShape) -> Self {
        Self::Array(array)
    }
}

/// As in HLO text; the alternate form `{:#}` adds layouts.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Array(array) => array.fmt(f),
            Self::Token => f.write_str("token[]"),
            Self::Tuple(elements) => {
                f.write_str("(")?;
                Joined(elements, ", ").fmt(f)?;
                f.write_str(")")
            }
        }
    }
}

/// Items with a separator between them.
pub(crate) struct Joined<'a, T>(pub &'a [T], pub &'a str);

impl<T: fmt::Display> fmt::Display for Joined<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, item) in self.0.iter().enumerate() {
            if index > 0 {
                f.write_str(self.1)?;
            }
            item.fmt(f)?;
        }
        Ok(())
    }
}
