//! Lazily evaluated arrays: a tensor is a formula that emits the code for any requested element.
//!
//! Elementwise and shape operations only compose these formulas, which fuses them.

use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use thunkscope_hlo::ElementType;

use crate::build::{Builder, Guard, Index, MemoKey};
use crate::scalar::Scalar;
use crate::view::{StridedView, compute_volume};

/// Where the guard is false the point may be out of range, and the result is unspecified.
type Formula = dyn for<'b> Fn(&'b Builder, &[Index], Guard<'b>) -> Scalar<'b>;

#[derive(Clone)]
pub(crate) struct Tensor(Rc<TensorNode>);

pub(crate) struct TensorNode {
    /// Identifies the tensor while a nest is built; it does not appear in the nest.
    id: u64,
    pub ty: ElementType,
    pub sizes: Vec<i64>,
    /// The tensor's memory, if reading it is only a load.
    pub view: Option<StridedView>,
    /// The longest chain of formulas beneath it, which bounds the recursion of a read.
    pub depth: usize,
    formula: Box<Formula>,
}

impl std::ops::Deref for Tensor {
    type Target = TensorNode;

    fn deref(&self) -> &TensorNode {
        &self.0
    }
}

impl Tensor {
    /// A tensor whose formula reads `inputs`.
    pub fn new<'a>(
        ty: ElementType,
        sizes: &[i64],
        inputs: impl IntoIterator<Item = &'a Self>,
        formula: impl for<'b> Fn(&'b Builder, &[Index], Guard<'b>) -> Scalar<'b> + 'static,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self(Rc::new(TensorNode {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            ty,
            sizes: sizes.to_vec(),
            view: None,
            depth: inputs
                .into_iter()
                .map(|input| input.depth + 1)
                .max()
                .unwrap_or(0),
            formula: Box::new(formula),
        }))
    }

    pub fn from_view(view: StridedView) -> Self {
        let source = view.clone();
        let mut tensor = Self::new(view.ty, &view.sizes, [], move |b, point, guard| {
            source.load(b, &source.compute_offset(point), guard)
        });
        Rc::get_mut(&mut tensor.0).expect("it is new").view = Some(view);
        tensor
    }

    /// A tensor with `number` at every point.
    pub fn splat(ty: ElementType, sizes: &[i64], number: f64) -> Self {
        Self::new(ty, sizes, [], move |b, _, _| {
            Scalar::from_f64(b, ty, number)
        })
    }

    /// Combines the inputs' elements at each point. An input of rank 0 is broadcast.
    pub fn zip(
        ty: ElementType,
        inputs: &[Self],
        combine: impl for<'b> Fn(&'b Builder, &[Scalar<'b>]) -> Scalar<'b> + 'static,
    ) -> Self {
        let sizes = inputs
            .iter()
            .map(|input| &input.sizes[..])
            .max_by_key(|sizes| sizes.len());
        let captured = inputs.to_vec();
        Self::new(
            ty,
            sizes.unwrap_or_default(),
            inputs,
            move |b, point, guard| {
                let elements = captured
                    .iter()
                    .map(|input| input.emit_element(b, &point[..input.rank()], guard));
                combine(b, &elements.collect::<Vec<_>>())
            },
        )
    }

    pub fn convert(&self, ty: ElementType) -> Self {
        match self.ty == ty {
            true => self.clone(),
            false => Self::zip(ty, std::slice::from_ref(self), move |_, x| x[0].convert(ty)),
        }
    }

    /// A tensor whose element at each point is this one's at another point.
    pub fn reindex(
        &self,
        sizes: &[i64],
        source: impl Fn(&Builder, &[Index]) -> Vec<Index> + 'static,
    ) -> Self {
        let input = self.clone();
        Self::new(self.ty, sizes, [self], move |b, point, guard| {
            input.emit_element(b, &source(b, point), guard)
        })
    }

    pub fn rank(&self) -> usize {
        self.sizes.len()
    }

    pub fn element_count(&self) -> i64 {
        compute_volume(&self.sizes)
    }

    pub fn emit_element<'b>(
        &self,
        b: &'b Builder,
        point: &[Index],
        guard: Guard<'b>,
    ) -> Scalar<'b> {
        debug_assert_eq!(point.len(), self.rank());
        if self.sizes.contains(&0) || guard.is_some_and(|guard| guard.as_constant() == Some(0)) {
            return Scalar::zero(b, self.ty);
        }
        // Only one coordinate is valid in a dimension of size 1, and the only point needs no guard.
        let simplified = |(index, &size): (&Index, &i64)| {
            if size == 1 {
                Index::ZERO
            } else {
                index.clone()
            }
        };
        let point: Vec<_> = point.iter().zip(&self.sizes).map(simplified).collect();
        let guard = guard.filter(|_| self.element_count() > 1);
        // A tensor with one owner has one reader, which is itself memoized.
        if Rc::strong_count(&self.0) == 1 || self.view.is_some() {
            return (self.formula)(b, &point, guard);
        }
        let key = MemoKey::Element {
            tensor: self.id,
            call_id: b.call_id(),
            point: point.clone(),
            guard: guard.map(|guard| guard.id),
        };
        let parts = b.memoize(key, || (self.formula)(b, &point, guard).parts().collect());
        Scalar::from_parts(self.ty, &mut parts.into_iter())
    }

    /// The element of a tensor that has only one.
    pub fn emit_scalar<'b>(&self, b: &'b Builder) -> Scalar<'b> {
        self.emit_element(b, &vec![Index::ZERO; self.rank()], None)
    }
}

/// Each tensor's element at one point.
pub(crate) fn emit_elements<'b>(
    tensors: &[Tensor],
    b: &'b Builder,
    point: &[Index],
    guard: Guard<'b>,
) -> Vec<Scalar<'b>> {
    tensors
        .iter()
        .map(|tensor| tensor.emit_element(b, point, guard))
        .collect()
}
