//! NumPy's `.npz` files.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::Path;

use npyz::{DType, Endianness, NpyHeader, Order, WriterBuilder};
use thunkscope_hlo::{ArrayShape, ElementType, Literal, limits};

use crate::Error;
use crate::archive::DeferredErrorWriter;

/// NumPy's kind character for `ty`. Types that NumPy lacks are stored as raw bytes, of kind `V`.
fn get_numpy_kind(ty: ElementType) -> char {
    use ElementType::*;
    match ty {
        Pred => 'b',
        S8 | S16 | S32 | S64 => 'i',
        U8 | U16 | U32 | U64 => 'u',
        F16 | F32 | F64 => 'f',
        C64 | C128 => 'c',
        _ => 'V',
    }
}

/// An array that is not yet bound to an HLO type: little-endian and row-major.
pub(crate) struct NpyArray {
    kind: char,
    width: usize,
    pub(crate) dims: Vec<usize>,
    pub(crate) bytes: Vec<u8>,
}

impl NpyArray {
    /// The array's element type. Raw bytes get the `expected` type if that is stored as raw bytes
    /// of the same width.
    pub(crate) fn resolve_element_type(&self, expected: ElementType) -> Option<ElementType> {
        if (self.kind, self.width) == ('f', 1) {
            return Some(ElementType::F8E5M2);
        }
        let is_compatible =
            |ty: &ElementType| (get_numpy_kind(*ty), ty.bytes()) == (self.kind, self.width);
        let find_native_type = || {
            ElementType::ALL
                .iter()
                .copied()
                .filter(|_| self.kind != 'V')
                .find(is_compatible)
        };
        Some(expected)
            .filter(is_compatible)
            .or_else(find_native_type)
    }

    /// Formats the shape in HLO syntax.
    pub(crate) fn format_shape(&self, expected: ElementType) -> String {
        let ty = self.resolve_element_type(expected).map_or_else(
            || format!("{}{}", self.kind, self.width),
            |ty| ty.to_string(),
        );
        format!(
            "{ty}[{}]",
            self.dims
                .iter()
                .map(usize::to_string)
                .collect::<Vec<_>>()
                .join(",")
        )
    }

    fn read(mut reader: impl Read) -> io::Result<Self> {
        let make_error = |reason: &str| io::Error::new(io::ErrorKind::InvalidData, reason);
        let (header, is_f8e5m2) = read_header(&mut reader)?;
        let DType::Plain(ty) = header.dtype() else {
            return Err(make_error("it is an array of records, not of numbers"));
        };
        let kind = ty.type_char().to_str().chars().next().unwrap_or_default();
        let width = ty.num_bytes().filter(|_| "biufcV".contains(kind));
        // Any type of that width works for reordering.
        let storage_type = ElementType::ALL
            .iter()
            .find(|ty| ty.bits() >= 8 && **ty != ElementType::Pred && Some(ty.bytes()) == width);
        let &storage_type = storage_type
            .ok_or_else(|| make_error(&format!("its type {ty} is not one that XLA has")))?;
        let dims: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
        if dims.len() > limits::MAX_RANK {
            return Err(make_error("it has more dimensions than NumPy allows"));
        }
        let mut shape = ArrayShape::new(storage_type, &dims);
        shape.validate().map_err(|reason| make_error(&reason))?;
        // The buffer grows as it is read, so that a header cannot allocate memory for missing data.
        let mut bytes = Vec::new();
        reader
            .by_ref()
            .take(shape.byte_size() as u64)
            .read_to_end(&mut bytes)?;
        // Reading to the end makes the archive verify its checksum.
        if bytes.len() < shape.byte_size() || reader.read(&mut [0])? > 0 {
            return Err(make_error("its data is not as long as its header says"));
        }
        let width = storage_type.bytes();
        if ty.endianness() == Endianness::Big {
            bytes
                .chunks_mut(if kind == 'c' { width / 2 } else { width })
                .for_each(<[u8]>::reverse);
        }
        if header.order() == Order::Fortran {
            shape.layout.minor_to_major.reverse();
            bytes = Literal::from_physical(&shape, &bytes).into_bytes();
        }
        Ok(Self {
            kind: if is_f8e5m2 { 'f' } else { kind },
            width,
            dims,
            bytes,
        })
    }
}

/// Returns the header of an `.npy` file, and whether its type is `f1`, which ml_dtypes writes for
/// `float8_e5m2`. `npyz` rejects that type, so the returned header has `V1` instead.
fn read_header(reader: &mut impl Read) -> io::Result<(NpyHeader, bool)> {
    // The magic string, the version, and a length of 2 bytes in version 1 or else 4 bytes.
    let mut bytes = vec![0; 10];
    reader.read_exact(&mut bytes)?;
    let mut length = [bytes[8], bytes[9], 0, 0];
    if bytes[6] > 1 {
        reader.read_exact(&mut length[2..])?;
        bytes.extend(&length[2..]);
    }
    let text_start = bytes.len();
    reader
        .take(u32::from_le_bytes(length).into())
        .read_to_end(&mut bytes)?;
    let mut windows = bytes[text_start..].array_windows();
    let position = windows.position(|it| matches!(it, [b'<' | b'>' | b'|', b'f', b'1', b'\'']));
    if let Some(position) = position {
        bytes[text_start + position + 1] = b'V';
    }
    Ok((NpyHeader::from_reader(&bytes[..])?, position.is_some()))
}

/// The arrays of one file, by key.
pub struct Npz {
    pub(crate) origin: String,
    pub(crate) arrays: BTreeMap<String, NpyArray>,
}

impl Npz {
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::read(
            BufReader::new(std::fs::File::open(path).map_err(Error::map_read_error(path))?),
            &path.display().to_string(),
        )
    }

    /// `origin` names the file in errors.
    pub fn read(reader: impl Read + Seek, origin: &str) -> Result<Self, Error> {
        let mut archive = zip::ZipArchive::new(reader).map_err(|error| {
            Error::invalid_content(
                origin,
                format!("not an .npz file as np.savez writes ({error})"),
            )
        })?;
        let mut arrays = BTreeMap::new();
        for index in 0..archive.len() {
            let member = archive
                .by_index(index)
                .map_err(|error| Error::invalid_content(origin, error))?;
            let name = member
                .name()
                .map_err(|error| Error::invalid_content(origin, error))?;
            let Some(key) = name.strip_suffix(".npy").map(str::to_owned) else {
                continue;
            };
            let array = NpyArray::read(member)
                .map_err(|error| Error::invalid_content(origin, format!("{key}: {error}")))?;
            arrays.insert(key, array);
        }
        Ok(Self {
            origin: origin.to_owned(),
            arrays,
        })
    }
}

pub fn write_npz<'a>(
    writer: impl Write + Seek,
    arrays: impl IntoIterator<Item = (String, &'a Literal)>,
) -> io::Result<()> {
    let mut archive = zip::ZipWriter::new(DeferredErrorWriter::new(writer));
    for (key, array) in arrays {
        let (kind, width) = (get_numpy_kind(array.ty()), array.ty().bytes());
        let order = if width == 1 || kind == 'V' { '|' } else { '<' };
        let dtype = DType::Plain(
            format!("{order}{kind}{width}")
                .parse()
                .map_err(io::Error::other)?,
        );
        let dims: Vec<u64> = array.dims().iter().map(|&size| size as u64).collect();
        let options = zip::write::SimpleFileOptions::default()
            .compression_method(zip::CompressionMethod::Stored);
        archive.start_file(
            format!("{key}.npy"),
            options.large_file(array.bytes().len() >= i32::MAX as usize),
        )?;
        npyz::WriteOptions::new_header_only()
            .dtype(dtype)
            .shape(&dims)
            .writer(&mut archive)
            .write_header_only()?;
        archive.write_all(array.bytes())?;
    }
    archive.finish()?.finish()
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;
    use crate::Parameter;

    fn encode_npz(array: &Literal) -> Vec<u8> {
        let mut file = Cursor::new(Vec::new());
        write_npz(&mut file, [("arg0".to_owned(), array)]).unwrap();
        file.into_inner()
    }

    fn decode_npz(file: &[u8], shape: ArrayShape) -> Result<Vec<Literal>, Error> {
        let parameter = Parameter {
            names: Vec::new(),
            shape,
        };
        Npz::read(Cursor::new(file), "test")?.bind_parameters("arg", &[parameter], 0)
    }

    #[test]
    fn every_type_survives_a_round_trip() {
        for (&ty, dims) in ElementType::ALL
            .iter()
            .zip([&[][..], &[2, 3], &[0, 2]].iter().cycle())
        {
            let bytes = (1..).take(ArrayShape::new(ty, dims).byte_size()).collect();
            let array = Literal::new(ty, dims, bytes);
            assert_eq!(
                decode_npz(&encode_npz(&array), array.shape()).unwrap(),
                [array]
            );
        }
    }

    #[test]
    fn a_corrupt_file_is_rejected_and_never_misread() {
        let array = Literal::from_slice(ElementType::F32, &[3], &[1.0_f32, 2.0, 3.0]);
        let file = encode_npz(&array);
        for offset in 0..file.len() {
            let mut flipped = file.clone();
            flipped[offset] ^= 0x11;
            for corrupted in [&flipped[..], &file[..offset]] {
                let read = decode_npz(corrupted, array.shape()).ok();
                assert!(read.is_none_or(|read| read[0] == array), "byte {offset}");
            }
        }
    }
}
