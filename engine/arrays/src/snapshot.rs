//! The arguments and result of one run, as XLA's `--xla_dump_hlo_snapshots` writes them.

use std::path::Path;

use prost::Message;
use thunkscope_hlo::{ArrayShape, Literal};

use crate::Error;

/// XLA's `PrimitiveType` values for the two shapes that hold no data of their own.
const TUPLE: i32 = 13;
const TOKEN: i32 = 17;

#[derive(Message)]
struct HloSnapshot {
    #[prost(message, repeated, tag = "2")]
    arguments: Vec<LiteralProto>,
    #[prost(message, optional, tag = "3")]
    result: Option<LiteralProto>,
}

#[derive(Message)]
struct LiteralProto {
    #[prost(message, optional, tag = "1")]
    shape: Option<ShapeProto>,
    #[prost(message, repeated, tag = "10")]
    elements: Vec<LiteralProto>,
    #[prost(int32, repeated, tag = "4")]
    s32s: Vec<i32>,
    #[prost(int64, repeated, tag = "5")]
    s64s: Vec<i64>,
    #[prost(uint32, repeated, tag = "6")]
    u32s: Vec<u32>,
    #[prost(uint64, repeated, tag = "7")]
    u64s: Vec<u64>,
    #[prost(
        oneof = "Bytes",
        tags = "2, 3, 8, 9, 11, 12, 13, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33"
    )]
    bytes: Option<Bytes>,
}

/// Every other type has a field of its own, which on the wire is the little-endian bytes of its elements.
macro_rules! byte_fields {
    ($($name:ident = $tag:literal),*) => {
        #[derive(prost::Oneof)]
        enum Bytes {
            $(#[prost(bytes, tag = $tag)] $name(Vec<u8>),)*
        }

        impl Bytes {
            fn into_inner(self) -> Vec<u8> {
                let ($(Self::$name(bytes))|*) = self;
                bytes
            }
        }
    };
}

byte_fields!(
    Pred = "2",
    U8 = "3",
    F32 = "8",
    F64 = "9",
    F16 = "11",
    C64 = "12",
    Bf16 = "13",
    S8 = "15",
    U16 = "16",
    S16 = "17",
    C128 = "18",
    E5m2 = "19",
    E4m3fn = "20",
    S4 = "21",
    U4 = "22",
    E4m3b11fnuz = "23",
    E5m2fnuz = "24",
    E4m3fnuz = "25",
    S2 = "26",
    U2 = "27",
    E4m3 = "28",
    E3m4 = "29",
    S1 = "30",
    U1 = "31",
    E2m1fn = "32",
    E8m0fnu = "33"
);

#[derive(Message)]
struct ShapeProto {
    #[prost(int32, tag = "2")]
    element_type: i32,
    #[prost(uint64, repeated, tag = "3")]
    dimensions: Vec<u64>,
    #[prost(message, optional, tag = "5")]
    layout: Option<LayoutProto>,
}

#[derive(Message)]
struct LayoutProto {
    #[prost(uint64, repeated, tag = "1")]
    minor_to_major: Vec<u64>,
}

impl LiteralProto {
    fn collect_arrays(self, arrays: &mut Vec<Self>) {
        match self.shape.as_ref().map(|shape| shape.element_type) {
            Some(TUPLE) => self
                .elements
                .into_iter()
                .for_each(|element| element.collect_arrays(arrays)),
            Some(TOKEN) => {}
            _ => arrays.push(self),
        }
    }

    fn into_literal(self, expected: &ArrayShape) -> Option<Literal> {
        let actual = self.shape?;
        let mut shape = ArrayShape::new(expected.ty, &expected.dims);
        if let Some(layout) = actual.layout {
            shape.layout.minor_to_major = layout
                .minor_to_major
                .iter()
                .map(|&dimension| dimension as usize)
                .collect();
        }
        let mut bytes = self.bytes.map_or_default(Bytes::into_inner);
        bytes.extend(self.s32s.iter().flat_map(|value| value.to_le_bytes()));
        bytes.extend(self.s64s.iter().flat_map(|value| value.to_le_bytes()));
        bytes.extend(self.u32s.iter().flat_map(|value| value.to_le_bytes()));
        bytes.extend(self.u64s.iter().flat_map(|value| value.to_le_bytes()));
        let same_dims = actual
            .dimensions
            .iter()
            .map(|&size| size as usize)
            .eq(expected.dims.iter().copied());
        (same_dims && shape.validate().is_ok() && bytes.len() == shape.byte_size())
            .then(|| Literal::from_physical(&shape, &bytes))
    }
}

pub struct XlaSnapshot {
    pub arguments: Vec<Literal>,
    /// Absent if the run never ended.
    pub results: Option<Vec<Literal>>,
}

impl XlaSnapshot {
    pub fn open(
        path: &Path,
        parameters: &[ArrayShape],
        results: &[ArrayShape],
    ) -> Result<Self, Error> {
        let make_error = |message: String| Error::invalid_content(path.display(), message);
        let bytes = std::fs::read(path).map_err(Error::map_read_error(path))?;
        let snapshot = HloSnapshot::decode(&bytes[..])
            .map_err(|error| make_error(format!("not a snapshot of XLA's ({error})")))?;
        let bind = |kind: &str, literals: Vec<LiteralProto>, shapes: &[ArrayShape]| {
            let mut arrays = Vec::new();
            literals
                .into_iter()
                .for_each(|literal| literal.collect_arrays(&mut arrays));
            if arrays.len() != shapes.len() {
                return Err(make_error(format!(
                    "it holds {} {kind}s, and the program has {}",
                    arrays.len(),
                    shapes.len()
                )));
            }
            let bind = |(index, (array, shape)): (usize, (LiteralProto, &ArrayShape))| {
                array.into_literal(shape).ok_or_else(|| {
                    make_error(format!("its {kind} {index} is not the program's {shape}"))
                })
            };
            arrays
                .into_iter()
                .zip(shapes)
                .enumerate()
                .map(bind)
                .collect()
        };
        Ok(Self {
            arguments: bind("argument", snapshot.arguments, parameters)?,
            results: snapshot
                .result
                .map(|result| bind("result", vec![result], results))
                .transpose()?,
        })
    }
}
