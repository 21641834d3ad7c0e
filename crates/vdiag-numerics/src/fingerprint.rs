//! A few numbers for each row of a matrix, from which the distance to another matrix can be estimated.
//!
//! The tracer's library makes the same numbers inside a server.

use ndarray::ArrayView2;
use std::collections::VecDeque;

const BUCKETS: usize = 8;
/// Later rows are added onto these, so the size does not grow with a prompt.
const SLOTS: usize = 64;
const LAST_ROWS: usize = 4;

/// A row's values, each with a seeded sign, summed by their place modulo 8. The distance between two of these
/// estimates that between their rows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RowPrint {
    buckets: [f32; BUCKETS],
    /// The row's squared norm.
    energy: f32,
}

/// All the rows of a matrix, in their order.
#[derive(Clone, Debug, Default)]
pub struct Fingerprint {
    rows: u64,
    slots: Vec<RowPrint>,
    /// Of all rows, with no signs.
    sum: RowPrint,
    last_rows: VecDeque<RowPrint>,
}

/// By SplitMix64's finaliser.
fn sign_at(place: u64) -> f32 {
    let number = place.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let number = (number ^ number >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let number = (number ^ number >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    if number >> 63 == 1 { -1.0 } else { 1.0 }
}

impl RowPrint {
    pub const NUMBERS: usize = BUCKETS + 1;

    /// The buckets, and then the energy.
    pub fn from_numbers([buckets @ .., energy]: [f32; Self::NUMBERS]) -> Self {
        Self { buckets, energy }
    }

    /// For rows that are the part of longer ones which begins at `first_column`.
    pub fn of_each(rows: ArrayView2<f32>, first_column: usize) -> Vec<Self> {
        let signs = Vec::from_iter(
            (first_column..first_column + rows.ncols()).map(|place| (place % BUCKETS, sign_at(place as u64))),
        );
        let of_a_row = |row: ndarray::ArrayView1<f32>| {
            let mut print = Self::default();
            for (value, (bucket, sign)) in row.iter().zip(&signs) {
                print.buckets[*bucket] += sign * value;
                print.energy += value * value;
            }
            print
        };
        rows.rows().into_iter().map(of_a_row).collect()
    }

    /// Joins another part of the same row.
    pub fn add(&mut self, other: &Self, sign: f32) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(own, other)| *own += sign * other);
        self.energy += other.energy;
    }

    /// Over the larger energy. It is infinite if just one of them is not finite.
    fn squared_distance(&self, other: &Self) -> f32 {
        let apart: f32 = self.buckets.iter().zip(other.buckets).map(|(own, other)| (own - other).powi(2)).sum();
        match (self.energy.is_finite(), other.energy.is_finite()) {
            (true, true) => apart / self.energy.max(other.energy).max(f32::MIN_POSITIVE),
            (false, false) => 0.0,
            _ => f32::INFINITY,
        }
    }

    /// The relative error of `some` against the nearest of `all`, for rows whose order is not known.
    pub fn distance_to_the_nearest(some: &[Self], all: &[Self]) -> Option<f32> {
        let nearest = |row: &Self| all.iter().map(|other| row.squared_distance(other)).fold(f32::INFINITY, f32::min);
        root_of_the_mean(some.iter().map(nearest)).filter(|_| !all.is_empty())
    }
}

fn root_of_the_mean(squares: impl Iterator<Item = f32>) -> Option<f32> {
    let (sum, count) = squares.fold((0.0, 0), |(sum, count), square| (sum + square, count + 1));
    (count > 0).then(|| (sum / count as f32).sqrt())
}

impl Fingerprint {
    pub fn add_row(&mut self, row: RowPrint) {
        match self.slots.get_mut((self.rows % SLOTS as u64) as usize) {
            Some(slot) => slot.add(&row, sign_at(!self.rows)),
            None => self.slots.push(row),
        }
        self.sum.add(&row, 1.0);
        if self.last_rows.len() == LAST_ROWS {
            self.last_rows.pop_front();
        }
        self.last_rows.push_back(row);
        self.rows += 1;
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// A rougher estimate, for the same rows in any order.
    pub fn distance_in_any_order(&self, other: &Self) -> Option<f32> {
        // Rows that are alike add up to more than their energies do.
        let [own, theirs] = [self.sum, other.sum].map(|sum| {
            let of_the_buckets: f32 = sum.buckets.iter().map(|bucket| bucket * bucket).sum();
            RowPrint { energy: if of_the_buckets > sum.energy { of_the_buckets } else { sum.energy }, ..sum }
        });
        (self.rows == other.rows && self.rows > 0).then(|| own.squared_distance(&theirs).sqrt())
    }

    /// For an engine that computes only the rows that it samples from. `None` unless one of the two has so few.
    pub fn distance_at_the_end(&self, other: &Self) -> Option<f32> {
        let [fewer, more] = if self.rows <= other.rows { [self, other] } else { [other, self] };
        let first = fewer.last_rows.front().filter(|_| fewer.rows <= LAST_ROWS as u64)?;
        RowPrint::distance_to_the_nearest(&[*first], &Vec::from(more.last_rows.clone()))
    }

    /// The root mean square of the rows' relative errors. A few rows that only one has at its end are left out.
    /// `None` if that leaves none.
    pub fn distance(&self, other: &Self) -> Option<f32> {
        let (shared, all) = (self.rows.min(other.rows), self.rows.max(other.rows));
        let has_more = |slot: usize| (shared..all).take(SLOTS).any(|row| row % SLOTS as u64 == slot as u64);
        let pairs = self.slots.iter().zip(&other.slots).enumerate().filter(|&(slot, _)| !has_more(slot));
        root_of_the_mean(pairs.map(|(_, (own, other))| own.squared_distance(other)))
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, s};

    use super::*;

    fn noise(rows: usize, seed: u64) -> Array2<f32> {
        Array2::from_shape_fn((rows, 50), |(row, column)| sign_at(seed << 40 | (50 * row + column) as u64))
    }

    fn of(values: ArrayView2<f32>) -> Fingerprint {
        let mut all = Fingerprint::default();
        RowPrint::of_each(values, 0).into_iter().for_each(|row| all.add_row(row));
        all
    }

    #[test]
    fn the_distance_is_the_relative_error_at_any_length_and_the_size_stays() {
        for rows in [40, 100_000] {
            let one = noise(rows, 1);
            let other = &one + &(0.01 * noise(rows, 2));
            let [one, other, shorter] = [one.view(), other.view(), one.slice(s![..-1, ..])].map(of);
            assert!((0.008..0.012).contains(&one.distance(&other).unwrap()));
            assert_eq!(one.distance(&shorter), Some(0.0));
            assert_eq!(one.slots.len(), rows.min(SLOTS));
        }
        assert_eq!(of(noise(200, 1).view()).distance(&of(noise(300, 1).view())), None);
    }

    #[test]
    fn nan_on_one_side_is_as_far_as_can_be() {
        let sound = noise(3, 1);
        let mut with_nan = sound.clone();
        with_nan[(1, 1)] = f32::NAN;
        assert_eq!(of(sound.view()).distance(&of(with_nan.view())), Some(f32::INFINITY));
    }

    #[test]
    fn parts_of_a_row_add_up_and_rows_are_found_in_any_order() {
        let values = noise(9, 1);
        let mut joined = RowPrint::of_each(values.slice(s![..;-1, ..21]), 0);
        joined
            .iter_mut()
            .zip(RowPrint::of_each(values.slice(s![..;-1, 21..]), 21))
            .for_each(|(left, right)| left.add(&right, 1.0));
        assert_eq!(RowPrint::distance_to_the_nearest(&joined, &RowPrint::of_each(values.view(), 0)), Some(0.0));
    }
}
