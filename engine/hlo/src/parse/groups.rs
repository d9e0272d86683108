//! Replica groups, in each of XLA's notations.

use super::cursor::{Cursor, ParseResult, fail_at};
use crate::limits::{MAX_DEVICES, MAX_RANK};

/// A mesh axis, or the sub-axis that `'x':(major_size)size` names, as a range of the cumulative
/// products of the sizes major to it.
type MeshAxis = (usize, usize);

impl<'a> Cursor<'a> {
    pub fn parse_replica_groups(&mut self) -> ParseResult<Vec<Vec<usize>>> {
        let start = self.skip_space();
        let grouped = match self.peek_raw() {
            Some(b'{') => {
                return self.parse_list(b"{}", |cursor| {
                    cursor.parse_list(b"{}", Self::parse_unsigned)
                });
            }
            Some(b'[') => self.parse_iota_groups()?,
            _ if self.eat_word("mesh") => self.parse_mesh_groups()?,
            _ => return self.fail_expected("replica groups as lists, as an iota or as mesh axes"),
        };
        match grouped {
            Some((ids, size)) => Ok(ids.chunks(size).map(<[usize]>::to_vec).collect()),
            None => fail_at(
                start..self.position,
                format!(
                    "these groups do not divide their devices evenly, or have over {MAX_DEVICES}"
                ),
            ),
        }
    }

    /// `[2,4]<=[4,2]T(1,0)`, as ids and the size of a group.
    fn parse_iota_groups(&mut self) -> ParseResult<Option<(Vec<usize>, usize)>> {
        let dims = self.parse_list(b"[]", Self::parse_unsigned)?;
        self.expect(b'<')?;
        self.expect(b'=')?;
        let ids = self
            .parse_iota()?
            .filter(|ids| dims.len() == 2 && count_devices(&dims) == Some(ids.len()));
        Ok(ids.map(|ids| (ids, dims[1])))
    }

    /// `[4,2]T(1,0)`
    fn parse_iota(&mut self) -> ParseResult<Option<Vec<usize>>> {
        let dims = self.parse_list(b"[]", Self::parse_unsigned)?;
        let order = if self.eat_str("T(") {
            self.position -= 1;
            self.parse_list(b"()", Self::parse_unsigned)?
        } else {
            (0..dims.len()).collect()
        };
        Ok(build_transposed_iota(&dims, &order))
    }

    /// `['x'=2,'y'=4], device_ids=(...) {'x','y':(1)2}`: a group's members differ in the listed axes.
    fn parse_mesh_groups(&mut self) -> ParseResult<Option<(Vec<usize>, usize)>> {
        let mut count = 1usize;
        let mesh = self.parse_list(b"[]", |cursor| {
            let (name, major_size) = (cursor.parse_axis_name()?, count);
            cursor.expect(b'=')?;
            count = count.saturating_mul(cursor.parse_unsigned()?);
            Ok((name, (major_size, count)))
        })?;
        let mut devices = build_transposed_iota(&[count], &[0]);
        if self.eat(b',') && self.eat_str("device_ids=") {
            devices = if self.eat_str("([") {
                self.position -= 1;
                let ids = self.parse_iota()?;
                self.expect(b')')?;
                ids
            } else {
                Some(self.parse_list(b"()", Self::parse_unsigned)?)
            };
        }
        let group_axes = self.parse_list(b"{}", |cursor| cursor.parse_axis(&mesh))?;
        let Some(devices) = devices.filter(|devices| devices.len() == count) else {
            return Ok(None);
        };
        Ok(group_by_axes(count, &group_axes)
            .map(|(order, size)| (order.iter().map(|&index| devices[index]).collect(), size)))
    }

    fn parse_axis_name(&mut self) -> ParseResult<&'a str> {
        if self.peek() == Some(b'"') {
            return self.parse_raw_string();
        }
        if !self.eat(b'\'') {
            return self.parse_name();
        }
        let name = self.take_while(|byte| byte != b'\'');
        self.expect(b'\'').map(|()| name)
    }

    fn parse_axis(&mut self, mesh: &[(&str, MeshAxis)]) -> ParseResult<MeshAxis> {
        let name = self.parse_axis_name()?;
        let by_number = || mesh.get(name.parse::<usize>().ok()?);
        let Some(&(_, (start, end))) = mesh
            .iter()
            .find(|(axis, _)| *axis == name)
            .or_else(by_number)
        else {
            return fail_at(self.get_span(name), "the mesh has no such axis");
        };
        if !self.eat_str(":(") {
            return Ok((start, end));
        }
        let start = start.saturating_mul(self.parse_unsigned()?);
        self.expect(b')')?;
        Ok((start, start.saturating_mul(self.parse_unsigned()?)))
    }
}

fn count_devices(dims: &[usize]) -> Option<usize> {
    dims.iter()
        .try_fold(1usize, |count, &dim| count.checked_mul(dim))
        .filter(|count| (1..=MAX_DEVICES).contains(count))
}

fn build_transposed_iota(dims: &[usize], order: &[usize]) -> Option<Vec<usize>> {
    count_devices(dims)?;
    if dims.len() > MAX_RANK
        || order.len() != dims.len()
        || !(0..dims.len()).all(|dim| order.contains(&dim))
    {
        return None;
    }
    Some(order.iter().fold(vec![0], |ids, &dim| {
        let stride: usize = dims[dim + 1..].iter().product();
        ids.iter()
            .flat_map(|&id| (0..dims[dim]).map(move |index| id + index * stride))
            .collect()
    }))
}

/// Returns the mesh indices with `group_axes` made the most minor, and the group size.
fn group_by_axes(count: usize, group_axes: &[MeshAxis]) -> Option<(Vec<usize>, usize)> {
    let mut boundaries: Vec<usize> = group_axes
        .iter()
        .flat_map(|&(start, end)| [start, end])
        .chain([1, count])
        .collect();
    boundaries.sort_unstable();
    boundaries.dedup();
    if boundaries[0] == 0
        || boundaries.last() != Some(&count)
        || boundaries.array_windows().any(|[from, to]| to % from != 0)
    {
        return None;
    }
    let dims: Vec<usize> = boundaries
        .array_windows()
        .map(|[from, to]| to / from)
        .collect();
    let get_dim_range = |&(start, end): &MeshAxis| {
        boundaries.partition_point(|&boundary| boundary < start)
            ..boundaries.partition_point(|&boundary| boundary < end)
    };
    let minor: Vec<usize> = group_axes.iter().flat_map(get_dim_range).collect();
    let order: Vec<usize> = (0..dims.len())
        .filter(|dim| !minor.contains(dim))
        .chain(minor.iter().copied())
        .collect();
    Some((
        build_transposed_iota(&dims, &order)?,
        minor.iter().map(|&dim| dims[dim]).product(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_notation_resolves_to_lists() {
        let cases: [(&str, &[&[usize]]); 8] = [
            ("{{0,1},{2,3}}", &[&[0, 1], &[2, 3]]),
            ("[2,4]<=[4,2]T(1,0)", &[&[0, 2, 4, 6], &[1, 3, 5, 7]]),
            ("mesh['d'=4] {'d'}", &[&[0, 1, 2, 3]]),
            ("mesh['x'=2,'y'=3] {'x'}", &[&[0, 3], &[1, 4], &[2, 5]]),
            ("mesh['x'=2,'y'=2] {'y','x'}", &[&[0, 2, 1, 3]]),
            ("mesh['x'=4] {'x':(1)2}", &[&[0, 2], &[1, 3]]),
            (
                "mesh['x'=2,'y'=2], device_ids=(3,2,1,0) {'y'}",
                &[&[3, 2], &[1, 0]],
            ),
            (
                "mesh['x'=2,'y'=2], device_ids=([2,2]T(1,0)) {'y'}",
                &[&[0, 2], &[1, 3]],
            ),
        ];
        for (text, groups) in cases {
            assert_eq!(
                Cursor::new(text).parse_replica_groups().unwrap(),
                groups,
                "{text}"
            );
        }
    }

    #[test]
    fn rejects_uneven_groups() {
        for text in [
            "[2,3]<=[4]",
            "[1,0]<=[0]",
            "mesh['x'=4] {'x':(3)2}",
            "mesh['x'=2] {'x','x'}",
            "mesh['x'=0] {}",
        ] {
            assert!(Cursor::new(text).parse_replica_groups().is_err(), "{text}");
        }
    }
}
