//! Plans the factorisations and solvers that JAX calls in LAPACK and cuSOLVER, and HLO's own two.

use thunkscope_hlo::{ElementType, Transpose, TriangularSolve};

use super::{OperandLayout, Plan, PlanError, PlanRequest, Result, require_dimensions};
use crate::{Call, Lapack, Routine, ScalarType};

pub fn plan_cholesky(request: &PlanRequest, lower: bool) -> Result<Plan> {
    let mut call = SignatureBuilder::new(request, 0)?;
    call.require_square()?.add_in_place_matrix(0, 0)?;
    Ok(call.finish(Routine::Cholesky { lower }))
}

pub fn plan_triangular_solve(request: &PlanRequest, options: &TriangularSolve) -> Result<Plan> {
    let mut call = SignatureBuilder::new(request, 1)?;
    let order = call.get_side_order(options.left_side);
    call.add_operand(0, call.get_element_type(), &[order, order])?
        .add_in_place_matrix(1, 0)?;
    let has_alpha = request.operands.len() > 2;
    if has_alpha {
        let alpha = request.get_operand(2)?;
        require_dimensions("operand", alpha, &[])?;
        call.operands
            .push((alpha.with_element_type(call.get_element_type()), 0));
    }
    Ok(call.finish(Routine::TriangularSolve {
        left: options.left_side,
        lower: options.lower,
        transpose: options.transpose_a != Transpose::No,
        conjugate: options.transpose_a == Transpose::Adjoint,
        unit_diagonal: options.unit_diagonal,
        has_alpha,
    }))
}

/// Returns the routine name in `target`, without its library and type prefixes.
fn parse_routine_name(target: &str) -> Option<&str> {
    if let Some(name) = target.strip_prefix("lapack_") {
        return name
            .strip_prefix(['s', 'd', 'c', 'z'])?
            .strip_suffix("_ffi");
    }
    match target {
        "__cusolver$cholesky" => Some("cholesky"),
        "__cublas$triangularSolve" => Some("triangular-solve"),
        "cu_lu_pivots_to_permutation" => Some("permutation"),
        "cusparse_gtsv2_ffi" => Some("gtsv2"),
        "tridiagonal_solve_perturbed_ffi" | "cu_tridiagonal_solve_perturbed" => Some("perturbed"),
        "cuhybrid_eig_real" | "cuhybrid_eig_comp" => Some("eig"),
        "cuhybrid_geqp3" => Some("geqp3"),
        _ => target.strip_prefix("cusolver_")?.strip_suffix("_ffi"),
    }
}

pub fn plan_custom_call(request: &PlanRequest, target: &str) -> Result<Option<Plan>> {
    let Some(name) = parse_routine_name(target) else {
        return Ok(None);
    };
    match name {
        "trsm" | "triangular-solve" => {
            plan_triangular_solve(request, &parse_solve_options(request, name)?).map(Some)
        }
        "permutation" => plan_permutation(request).map(Some),
        "ormqr" | "unmqr" => plan_apply_q(request).map(Some),
        "gtsv" | "gtsv2" | "perturbed" => plan_tridiagonal_solve(request, name).map(Some),
        "gesdd" | "gesvd" | "gesvdj" | "gesvdp" => {
            plan_svd(request, matches!(name, "gesvdj" | "gesvdp")).map(Some)
        }
        _ => plan_factorisation(request, name),
    }
}

fn plan_factorisation(request: &PlanRequest, name: &str) -> Result<Option<Plan>> {
    use ElementType::S32;
    let mut call = SignatureBuilder::new(request, 0)?;
    let (element, real, columns) = (
        call.get_element_type(),
        call.get_element_type().component_type(),
        call.columns,
    );
    let (min_side, inner) = (call.rows.min(columns), columns.saturating_sub(1));
    let lower = || match request.config.get_integer(&["uplo"]) {
        Some(_) => parse_letter_option(request, "uplo", "LU").map(|uplo| uplo == 'L'),
        None => Ok(get_flag(request, "lower")),
    };
    let routine = match name {
        "potrf" | "cholesky" => {
            call.require_square()?
                .add_in_place_matrix(0, 0)?
                .add_info(if name == "potrf" { 1 } else { 2 })?;
            Routine::Cholesky { lower: lower()? }
        }
        "getrf" => {
            call.add_in_place_matrix(0, 0)?
                .add_result(1, S32, &[min_side])?
                .add_info(2)?;
            Routine::Lu
        }
        "geqrf" => {
            call.add_in_place_matrix(0, 0)?
                .add_result(1, element, &[min_side])?;
            Routine::Qr
        }
        "geqp3" => {
            call.add_in_place_matrix(0, 0)?
                .add_in_place_array(1, 1, S32, &[columns])?
                .add_result(2, element, &[min_side])?;
            Routine::PivotedQr
        }
        "orgqr" | "ungqr" => {
            let reflector_count = get_last_dimension(request.get_operand(1)?);
            require!(
                reflector_count <= columns && columns <= call.rows,
                "there are too many columns or reflectors"
            );
            call.add_in_place_matrix(0, 0)?
                .add_operand(1, element, &[reflector_count])?;
            Routine::FormQ
        }
        "syevd" | "heevd" => {
            call.require_square()?
                .add_in_place_matrix(0, 0)?
                .add_result(1, real, &[columns])?
                .add_info(2)?;
            Routine::Eigh { lower: lower()? }
        }
        "gehrd" => {
            let range = [
                request.config.get_integer(&["low"]),
                request.config.get_integer(&["high"]),
            ];
            require!(
                range == [Some(1), Some(columns as i64)],
                "only the whole matrix can be reduced"
            );
            call.require_square()?
                .add_in_place_matrix(0, 0)?
                .add_result(1, element, &[inner])?
                .add_info(2)?;
            Routine::Hessenberg
        }
        "sytrd" | "hetrd" => {
            call.require_square()?
                .add_in_place_matrix(0, 0)?
                .add_result(1, real, &[columns])?
                .add_result(2, real, &[inner])?;
            call.add_result(3, element, &[inner])?.add_info(4)?;
            Routine::Tridiagonalize { lower: lower()? }
        }
        // cuSOLVER's geev packs its results differently, and names its options as "eig" does.
        "geev" if request.config.get_integer(&["compute_left"]).is_none() => return Ok(None),
        "geev" | "eig" => {
            let (square, complex) = ([columns, columns], call.scalar_type.to_complex_type());
            let next = call
                .require_square()?
                .add_operand(0, element, &square)?
                .add_eigenvalues(0)?;
            call.add_result(next, complex, &square)?
                .add_result(next + 1, complex, &square)?
                .add_info(next + 2)?;
            let is_requested = |side| match name {
                "eig" => Ok(get_flag(request, side)),
                _ => parse_letter_option(request, &format!("compute_{side}"), "VN")
                    .map(|mode| mode == 'V'),
            };
            Routine::Eig {
                left: is_requested("left")?,
                right: is_requested("right")?,
            }
        }
        "gees" => {
            parse_letter_option(request, "sort", "N")?;
            let next = call
                .require_square()?
                .add_in_place_matrix(0, 0)?
                .add_result(1, element, &[columns, columns])?
                .add_eigenvalues(2)?;
            call.add_result(next, S32, &[])?.add_info(next + 1)?;
            Routine::Schur
        }
        _ => return Ok(None),
    };
    Ok(Some(call.finish(routine)))
}

fn get_flag(request: &PlanRequest, name: &str) -> bool {
    request.config.get_bool(&[name]).unwrap_or(false)
}

/// Parses the option `name`, which LAPACK encodes as the character code of one of `letters`.
fn parse_letter_option(request: &PlanRequest, name: &str, letters: &str) -> Result<char> {
    let code = request.config.get_integer(&[name]);
    let letter = letters.chars().find(|&letter| code == Some(letter as i64));
    letter.ok_or_else(|| {
        PlanError(format!(
            "{name} must be the code of one of the letters {letters}"
        ))
    })
}

fn get_last_dimension(layout: &OperandLayout) -> usize {
    layout.dimensions.last().copied().unwrap_or(0)
}

fn parse_solve_options(request: &PlanRequest, name: &str) -> Result<TriangularSolve> {
    if name == "trsm" {
        return Ok(TriangularSolve {
            left_side: parse_letter_option(request, "side", "LR")? == 'L',
            lower: parse_letter_option(request, "uplo", "LU")? == 'L',
            unit_diagonal: parse_letter_option(request, "diag", "NU")? == 'U',
            transpose_a: match parse_letter_option(request, "trans_x", "NTC")? {
                'N' => Transpose::No,
                'T' => Transpose::Yes,
                _ => Transpose::Adjoint,
            },
        });
    }
    let transpose = request
        .config
        .get_string(&["transpose_a"])
        .and_then(|name| Transpose::from_name(&name));
    Ok(TriangularSolve {
        left_side: get_flag(request, "left_side"),
        lower: get_flag(request, "lower"),
        unit_diagonal: get_flag(request, "unit_diagonal"),
        transpose_a: transpose.ok_or_else(|| PlanError("transpose_a is missing".into()))?,
    })
}

fn plan_apply_q(request: &PlanRequest) -> Result<Plan> {
    let mut call = SignatureBuilder::new(request, 2)?;
    let (left, element) = (get_flag(request, "left"), call.get_element_type());
    let (stored_columns, reflector_count) = (
        get_last_dimension(request.get_operand(0)?),
        get_last_dimension(request.get_operand(1)?),
    );
    require!(
        reflector_count <= stored_columns.min(call.get_side_order(left)),
        "there are too many reflectors"
    );
    call.add_operand(0, element, &[call.get_side_order(left), stored_columns])?
        .add_operand(1, element, &[reflector_count])?
        .add_in_place_matrix(2, 0)?;
    Ok(call.finish(Routine::ApplyQ {
        left,
        adjoint: get_flag(request, "transpose"),
    }))
}

/// LAPACK returns the diagonals, overwritten, before the solution; JAX never reads them.
fn plan_tridiagonal_solve(request: &PlanRequest, name: &str) -> Result<Plan> {
    let mut call = SignatureBuilder::new(request, 3)?;
    for diagonal in 0..3 {
        call.add_operand(diagonal, call.get_element_type(), &[call.rows])?;
    }
    if name == "gtsv" {
        call.add_in_place_matrix(3, 3)?.add_info(4)?;
    } else {
        call.add_in_place_matrix(3, 0)?;
    }
    Ok(call.finish(Routine::TridiagonalSolve {
        perturb: name == "perturbed",
    }))
}

fn plan_svd(request: &PlanRequest, plain_v: bool) -> Result<Plan> {
    let mut call = SignatureBuilder::new(request, 0)?;
    let (element, rows, columns) = (call.get_element_type(), call.rows, call.columns);
    let (vectors, full) = match request.config.get_integer(&["mode"]) {
        Some(_) => {
            parse_letter_option(request, "mode", "ASN").map(|mode| (mode != 'N', mode == 'A'))?
        }
        None => (
            get_flag(request, "compute_uv"),
            get_flag(request, "full_matrices"),
        ),
    };
    let min_side = rows.min(columns);
    call.add_operand(0, element, &[rows, columns])?.add_result(
        1,
        element.component_type(),
        &[min_side],
    )?;
    if vectors {
        let [u, v] = if get_flag(request, "transposed") {
            [3, 2]
        } else {
            [2, 3]
        };
        let [u_columns, v_columns] = if full { [rows, columns] } else { [min_side; 2] };
        call.add_result(u, element, &[rows, u_columns])?;
        call.add_result(
            v,
            element,
            &if plain_v {
                [columns, v_columns]
            } else {
                [v_columns, columns]
            },
        )?;
    }
    call.add_info(4)?;
    Ok(call.finish(Routine::Svd { vectors, plain_v }))
}

fn plan_permutation(request: &PlanRequest) -> Result<Plan> {
    let (swaps, rows) = (
        request.get_operand(0)?,
        get_last_dimension(request.get_result(0)?),
    );
    let batch = swaps
        .dimensions
        .split_last()
        .map_or(&[][..], |(_, batch)| batch);
    let mut call = SignatureBuilder::with_dimensions(
        request,
        ScalarType::F32,
        batch,
        [rows, get_last_dimension(swaps)],
    );
    call.add_operand(0, ElementType::S32, &[call.columns])?
        .add_result(0, ElementType::S32, &[rows])?;
    Ok(call.finish(Routine::PivotsToPermutation))
}

/// Collects a routine's operand and result layouts, each with the byte size of one batch element,
/// and checks their shapes.
struct SignatureBuilder<'a> {
    request: &'a PlanRequest<'a>,
    scalar_type: ScalarType,
    batch: &'a [usize],
    rows: usize,
    columns: usize,
    operands: Vec<(OperandLayout, usize)>,
    results: Vec<(OperandLayout, usize)>,
    has_info: bool,
}

impl<'a> SignatureBuilder<'a> {
    /// Takes the type and all dimensions from one operand.
    fn new(request: &'a PlanRequest, operand: usize) -> Result<Self> {
        let matrices = request.get_operand(operand)?;
        let (batch, &matrix_dimensions) = (matrices.dimensions.split_last_chunk())
            .ok_or_else(|| PlanError(format!("operand {operand} is not a matrix")))?;
        Ok(Self::with_dimensions(
            request,
            ScalarType::find_common(&[matrices]),
            batch,
            matrix_dimensions,
        ))
    }

    fn with_dimensions(
        request: &'a PlanRequest,
        scalar_type: ScalarType,
        batch: &'a [usize],
        [rows, columns]: [usize; 2],
    ) -> Self {
        Self {
            request,
            scalar_type,
            batch,
            rows,
            columns,
            operands: Vec::new(),
            results: Vec::new(),
            has_info: false,
        }
    }

    fn get_element_type(&self) -> ElementType {
        self.scalar_type.to_element_type()
    }

    /// The order of a matrix that multiplies from the left or from the right.
    fn get_side_order(&self, left: bool) -> usize {
        if left { self.rows } else { self.columns }
    }

    fn require_square(&mut self) -> Result<&mut Self> {
        require!(
            self.rows == self.columns,
            "a {} by {} matrix is not square",
            self.rows,
            self.columns
        );
        Ok(self)
    }

    fn build_layout(
        &self,
        role: &str,
        layout: &OperandLayout,
        element: ElementType,
        matrix_dimensions: &[usize],
    ) -> Result<(OperandLayout, usize)> {
        require_dimensions(role, layout, &[self.batch, matrix_dimensions].concat())?;
        let column_major = (0..self.batch.len()).chain((self.batch.len()..layout.rank()).rev());
        Ok((
            layout
                .with_element_type(element)
                .with_dimension_order(column_major),
            matrix_dimensions.iter().product::<usize>() * element.bytes(),
        ))
    }

    fn add_operand(
        &mut self,
        index: usize,
        element: ElementType,
        matrix_dimensions: &[usize],
    ) -> Result<&mut Self> {
        self.operands.push(self.build_layout(
            "operand",
            self.request.get_operand(index)?,
            element,
            matrix_dimensions,
        )?);
        Ok(self)
    }

    fn add_result(
        &mut self,
        index: usize,
        element: ElementType,
        matrix_dimensions: &[usize],
    ) -> Result<&mut Self> {
        self.results.push(self.build_layout(
            "result",
            self.request.get_result(index)?,
            element,
            matrix_dimensions,
        )?);
        Ok(self)
    }

    fn add_in_place_array(
        &mut self,
        operand: usize,
        result: usize,
        element: ElementType,
        matrix_dimensions: &[usize],
    ) -> Result<&mut Self> {
        let (layout, bytes) = self.build_layout(
            "result",
            self.request.get_result(result)?,
            element,
            matrix_dimensions,
        )?;
        self.results
            .push((layout.with_alias(self.operands.len()), bytes));
        self.add_operand(operand, element, matrix_dimensions)
    }

    /// Adds the matrix that the routine overwrites, as both `operand` and `result`.
    fn add_in_place_matrix(&mut self, operand: usize, result: usize) -> Result<&mut Self> {
        self.add_in_place_array(
            operand,
            result,
            self.get_element_type(),
            &[self.rows, self.columns],
        )
    }

    /// Adds one complex result or two real ones, and returns the index of the next result.
    fn add_eigenvalues(&mut self, first: usize) -> Result<usize> {
        let end = first
            + if self.get_element_type().is_complex() {
                1
            } else {
                2
            };
        for index in first..end {
            self.add_result(index, self.get_element_type(), &[self.rows])?;
        }
        Ok(end)
    }

    fn add_info(&mut self, index: usize) -> Result<&mut Self> {
        self.has_info = true;
        self.add_result(index, ElementType::S32, &[])
    }

    fn finish(self, routine: Routine) -> Plan {
        let (operands, mut item_bytes): (Vec<_>, Vec<_>) = self.operands.into_iter().unzip();
        let (results, result_bytes): (Vec<_>, Vec<_>) = self.results.into_iter().unzip();
        item_bytes.extend(result_bytes);
        let updates = results.iter().zip(operands.len()..);
        let call = Call::Lapack(Lapack {
            scalar_type: self.scalar_type,
            batch: self.batch.iter().product(),
            rows: self.rows,
            columns: self.columns,
            routine,
            item_bytes,
            in_place_updates: updates
                .filter_map(|(layout, buffer)| Some((layout.may_alias?, buffer)))
                .collect(),
            has_info: self.has_info,
        });
        Plan::new(call, operands, results)
    }
}
