//! Matrices on the GPU, and a safe call for each kernel that makes one.
#![allow(unsafe_code)]

use std::rc::Rc;

use crate::Error;
use crate::driver::{Argument, Buffer, Context};

/// `MAX_THREADS` in the kernels.
const THREADS: usize = 256;
const VALUES_PER_THREAD: usize = 4;

/// Row-major f32 values. Once shared, they never change.
#[derive(Clone)]
pub struct Matrix {
    pub(crate) values: Rc<Buffer<f32>>,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum Packing {
    F16,
    Bf16,
    /// The absolute value.
    F16Size,
}

#[derive(Clone, Copy)]
pub(crate) enum Unary {
    Gelu,
    GeluTanh,
    QuickGelu,
    Silu,
    RoundF16,
    RoundBf16,
    RoundTf32,
    Clamp,
}

#[derive(Clone, Copy)]
pub(crate) enum Binary {
    Add,
    Multiply,
    OneSided,
    WhereOverflowed,
}

/// Blocks of `rows` by `size` values inside a wider matrix: some rows of one head each.
pub(crate) struct Heads {
    /// The index of each block's first value.
    origins: Buffer<u64>,
    rows: usize,
    size: usize,
    /// The rows and columns of the wider matrix.
    within: (usize, usize),
}

impl Matrix {
    pub(crate) fn len(&self) -> usize {
        self.rows * self.columns
    }

    pub(crate) fn dim(&self) -> (usize, usize) {
        (self.rows, self.columns)
    }

    pub(crate) fn argument(&self) -> Argument {
        self.values.as_ref().into()
    }

    /// A block for each row.
    pub(crate) fn by_row(&self) -> (usize, usize) {
        (self.rows, self.columns.div_ceil(VALUES_PER_THREAD).next_multiple_of(32).min(THREADS))
    }
}

/// Blocks and threads to share `count` values.
pub(crate) fn by_value(count: usize) -> (usize, usize) {
    (count.div_ceil(THREADS * VALUES_PER_THREAD), THREADS)
}

impl Context {
    pub(crate) fn matrix(self: &Rc<Self>, (rows, columns): (usize, usize)) -> Result<Matrix, Error> {
        Ok(Matrix { values: Rc::new(self.allocate(rows * columns)?), rows, columns })
    }

    pub(crate) fn pack(self: &Rc<Self>, x: &Matrix, packing: Packing) -> Result<Buffer<u16>, Error> {
        let out = self.allocate(x.len())?;
        let arguments = [(&out).into(), x.argument(), x.len().into(), (packing as usize).into()];
        // SAFETY: both buffers hold that many values.
        unsafe { self.launch(c"pack", by_value(x.len()), &arguments) }.map(|()| out)
    }

    pub(crate) fn unpack_f16(self: &Rc<Self>, x: &Buffer<u16>, shape: (usize, usize)) -> Result<Matrix, Error> {
        let out = self.matrix(shape)?;
        assert_eq!(x.len(), out.len(), "the values must fill the shape");
        // SAFETY: both buffers hold that many values.
        unsafe { self.launch(c"unpack_f16", by_value(x.len()), &[out.argument(), x.into(), x.len().into()]) }
            .map(|()| out)
    }

    /// Only the clamp reads `limit`.
    pub(crate) fn unary(self: &Rc<Self>, x: &Matrix, operation: Unary, limit: f32) -> Result<Matrix, Error> {
        let out = self.matrix(x.dim())?;
        let arguments = [out.argument(), x.argument(), x.len().into(), (operation as usize).into(), limit.into()];
        // SAFETY: both buffers hold that many values.
        unsafe { self.launch(c"unary", by_value(x.len()), &arguments) }.map(|()| out)
    }

    /// The rows of `y` repeat if it has fewer.
    pub(crate) fn binary(self: &Rc<Self>, x: &Matrix, y: &Matrix, operation: Binary) -> Result<Matrix, Error> {
        assert_eq!(x.columns, y.columns, "rows must be equally wide");
        let out = self.matrix(x.dim())?;
        let [count, period, operation] = [x.len(), y.len(), operation as usize].map(Argument::from);
        let arguments = [out.argument(), x.argument(), y.argument(), count, period, operation];
        // SAFETY: each buffer goes with its own length.
        unsafe { self.launch(c"binary", by_value(x.len()), &arguments) }.map(|()| out)
    }

    pub(crate) fn rotate(self: &Rc<Self>, x: &Matrix, cos: &Matrix, sin: &Matrix) -> Result<Matrix, Error> {
        let fits = cos.dim() == sin.dim() && cos.rows == x.rows && x.columns.is_multiple_of(2 * cos.columns);
        assert!(fits, "each row needs its angles, half a head wide");
        let out = self.matrix(x.dim())?;
        let [count, width, half] = [x.len(), x.columns, cos.columns].map(Argument::from);
        let arguments = [out.argument(), x.argument(), cos.argument(), sin.argument(), count, width, half];
        // SAFETY: the shapes were checked above.
        unsafe { self.launch(c"rotate", by_value(x.len()), &arguments) }.map(|()| out)
    }

    pub(crate) fn normalise(
        self: &Rc<Self>,
        x: &Matrix,
        weight: &Matrix,
        centred: bool,
        epsilon: f32,
    ) -> Result<Matrix, Error> {
        assert_eq!(weight.dim(), (1, x.columns), "a norm has one weight for each channel");
        let out = self.matrix(x.dim())?;
        let [width, centred] = [x.columns, centred.into()].map(Argument::from);
        let arguments = [out.argument(), x.argument(), weight.argument(), width, centred, epsilon.into()];
        // SAFETY: the shapes were checked above.
        unsafe { self.launch(c"normalise", x.by_row(), &arguments) }.map(|()| out)
    }

    pub(crate) fn softmax(self: &Rc<Self>, scores: Matrix, scale: f32) -> Result<Matrix, Error> {
        assert_eq!(Rc::strong_count(&scores.values), 1, "shared values must not change");
        // SAFETY: there is a block for each row of that width.
        unsafe { self.launch(c"softmax", scores.by_row(), &[scores.argument(), scores.columns.into(), scale.into()]) }?;
        Ok(scores)
    }

    pub(crate) fn gather_rows(self: &Rc<Self>, x: &Matrix, rows: &[usize]) -> Result<Matrix, Error> {
        assert!(rows.iter().all(|&row| row < x.rows), "the rows must lie within the matrix");
        let out = self.matrix((rows.len(), x.columns))?;
        let rows = self.upload(&Vec::from_iter(rows.iter().map(|&row| row as u64)))?;
        let arguments = [out.argument(), x.argument(), (&rows).into(), out.len().into(), x.columns.into()];
        // SAFETY: the rows were checked above.
        unsafe { self.launch(c"gather_rows", by_value(out.len()), &arguments) }.map(|()| out)
    }

    /// `corners` are the blocks' first rows and columns in a matrix of the shape `within`.
    pub(crate) fn heads(
        self: &Rc<Self>,
        corners: &[(usize, usize)],
        (rows, size): (usize, usize),
        within: (usize, usize),
    ) -> Result<Heads, Error> {
        let fits = |&(row, column): &(usize, usize)| row + rows <= within.0 && column + size <= within.1;
        assert!(corners.iter().all(fits), "the heads must lie within the matrix");
        let origins = Vec::from_iter(corners.iter().map(|(row, column)| (row * within.1 + column) as u64));
        Ok(Heads { origins: self.upload(&origins)?, rows, size, within })
    }

    /// The blocks one below another, each transposed if asked.
    pub(crate) fn gather_heads(self: &Rc<Self>, x: &Matrix, heads: &Heads, transposed: bool) -> Result<Matrix, Error> {
        assert_eq!(x.dim(), heads.within, "the heads are of another matrix");
        let (down, across) = if transposed { (heads.size, heads.rows) } else { (heads.rows, heads.size) };
        let out = self.matrix((heads.origins.len() * down, across))?;
        let sizes = [out.len(), heads.rows, heads.size, x.columns, transposed.into()].map(Argument::from);
        let arguments = [&[out.argument(), x.argument(), (&heads.origins).into()], &sizes[..]].concat();
        // SAFETY: the heads were checked against this shape when they were made.
        unsafe { self.launch(c"gather_heads", by_value(out.len()), &arguments) }.map(|()| out)
    }

    pub(crate) fn scatter_heads(self: &Rc<Self>, out: &mut Matrix, x: &Matrix, heads: &Heads) -> Result<(), Error> {
        let fits = out.dim() == heads.within && x.dim() == (heads.origins.len() * heads.rows, heads.size);
        assert!(fits && Rc::strong_count(&out.values) == 1, "the heads must fit a matrix that is not shared");
        let sizes = [x.len(), heads.rows, heads.size, out.columns].map(Argument::from);
        let arguments = [&[out.argument(), x.argument(), (&heads.origins).into()], &sizes[..]].concat();
        // SAFETY: the heads were checked against this shape when they were made.
        unsafe { self.launch(c"scatter_heads", by_value(x.len()), &arguments) }
    }
}
