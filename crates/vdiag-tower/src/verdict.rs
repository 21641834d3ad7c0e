//! From the lanes' checks to each place's headroom and the image's verdict.

use vdiag_record::{Headroom, Image, Number, Status, Verdict};

use crate::Compute;
use crate::check::{Limit, RangeCheck};
use crate::lane::Meters;

/// Fills in the verdict and what it rests on. Values from `watched_level` up are marginal.
///
/// `deciding` is an f16 lane. Without one, the judgement on a wide lane's input decides.
pub(crate) fn judge(image: &mut Image, meters: &[Meters], deciding: Option<Compute>, watched_level: f32) {
    let in_f16 = meters.iter().filter(|lane| Some(lane.compute) == deciding);
    let witnesses: Vec<&Meters> = in_f16.chain(meters.iter().filter(|lane| lane.is_judged_in_f16)).collect();
    let Some(&decider) = witnesses.first() else { return };
    let of_place = |check: &RangeCheck| {
        let same = witnesses.iter().filter_map(|lane| lane.checks.iter().find(|other| other.name == check.name));
        headroom(&check.name, same, watched_level)
    };
    image.headroom = decider.checks.iter().map(of_place).collect();
    image.judged_in = Some(decider.compute.name().into());

    let overflows = || decider.checks.iter().filter(|check| check.overflow().is_some());
    let is_spoilt = deciding.is_none() || decider.record.non_finite_outputs() > 0;
    let reaches_the_output = |check: &&RangeCheck| is_spoilt && check.limit.is_none();
    image.first_overflow = overflows().find(reaches_the_output).and_then(RangeCheck::overflow).cloned();
    let has_clamped = deciding.is_none() || decider.has_clamped;
    let left_wrong = overflows().find(|check| has_clamped && check.limit == Some(Limit::Clamp));
    let contained = left_wrong.or(overflows().next()).filter(|_| image.first_overflow.is_none());
    image.contained = contained.and_then(RangeCheck::overflow).cloned();
    image.clamped = image.contained.is_some() && has_clamped;

    let statuses = || image.headroom.iter().map(|headroom| headroom.status);
    image.verdict = if image.first_overflow.is_some() || left_wrong.is_some() {
        Some(Verdict::Overflows)
    } else if image.contained.is_some() && decider.record.non_finite_outputs() == 0 {
        Some(Verdict::Marginal)
    } else if decider.record.first_non_finite().is_some() || statuses().any(|status| status == Status::NotMeasured) {
        // Something other than an f16 value went non-finite, so what followed it was not tested.
        None
    } else if statuses().all(|status| status <= Status::Fits) {
        Some(Verdict::Safe)
    } else {
        Some(Verdict::Marginal)
    };
}

/// One place's headroom, from each lane that brought it finite values.
fn headroom<'a>(name: &str, checks: impl Iterator<Item = &'a RangeCheck>, watched_level: f32) -> Headroom {
    let Some(check) = checks.filter(|check| check.is_evidence()).cloned().reduce(RangeCheck::then) else {
        return Headroom {
            gemm: name.into(),
            max_abs: Number(f32::NAN),
            bound: Number(f32::NAN),
            ..Headroom::default()
        };
    };
    let status = match &check.in_f16 {
        None if check.is_open => Status::NotModelled,
        None => Status::Wide,
        Some(in_f16) if in_f16.overflow.is_some() => Status::Overflows,
        Some(in_f16) if in_f16.may_overflow => Status::DependsOnOrder,
        Some(_) if check.peak < watched_level => Status::Fits,
        Some(_) => Status::NearCeiling,
    };
    let bound = check.in_f16.map_or(Number(check.peak), |in_f16| in_f16.bound);
    Headroom { gemm: name.into(), status, part: check.part, max_abs: Number(check.peak), bound }
}

#[cfg(test)]
mod tests {
    use vdiag_numerics::{Cause, HalfMeter, Overflow};
    use vdiag_record::{F16Value, Place, Stage};

    use super::*;

    fn gemm(input: f32, output: f32, partial: f32, bound: f32) -> RangeCheck {
        let overflow = (input.is_finite() && !partial.is_finite()).then_some(Overflow {
            cause: Cause::Output,
            outputs: 1,
            row: 0,
            channel: 0,
            size: 70e3,
            result: None,
            every_order: true,
        });
        let meter = HalfMeter { bound, partial_max: Some(partial), exact_rows: 0, overflow };
        RangeCheck::of_product(String::new(), [input, output], meter, |_| Place::default())
    }

    /// Each lane has its GEMMs, and a count of the non-finite values in its output.
    fn judged(lanes: Vec<(Compute, Vec<RangeCheck>, u64)>) -> Image {
        let deciding = lanes.iter().map(|lane| lane.0).find(|lane| lane.is_f16());
        let meters = lanes.into_iter().map(|(compute, checks, non_finite)| {
            let mut meters = Meters::new(compute);
            meters.checks =
                checks.into_iter().zip(0..).map(|(check, n)| RangeCheck { name: format!("{n}"), ..check }).collect();
            meters.record.stages.push(Stage { name: "output".into(), non_finite, ..Stage::default() });
            meters
        });
        let mut image = Image::default();
        judge(&mut image, &meters.collect::<Vec<_>>(), deciding, 49_128.0);
        image
    }

    #[test]
    fn each_value_that_must_fit_can_make_an_image_marginal() {
        for (gemm, status, part, verdict) in [
            (gemm(10.0, 49e3, 49e3, 65e3), Status::Fits, F16Value::Output, Verdict::Safe),
            (gemm(50e3, 10.0, 10.0, 20.0), Status::NearCeiling, F16Value::Input, Verdict::Marginal),
            (gemm(10.0, 50e3, 50.1e3, 60e3), Status::NearCeiling, F16Value::Output, Verdict::Marginal),
            (gemm(10.0, 10e3, 50e3, 60e3), Status::NearCeiling, F16Value::PartialSum, Verdict::Marginal),
            (gemm(10.0, 10e3, 10e3, 66e3), Status::DependsOnOrder, F16Value::Output, Verdict::Marginal),
            (RangeCheck::wide(String::new(), [1e6, 2e6]), Status::Wide, F16Value::Output, Verdict::Safe),
        ] {
            let image = judged(vec![(Compute::F16, vec![gemm], 0)]);
            assert_eq!(
                (image.headroom[0].status, image.headroom[0].part, image.verdict),
                (status, part, Some(verdict))
            );
        }
    }

    #[test]
    fn the_f32_lane_judges_what_follows_an_overflow() {
        let (overflows, spoilt) =
            (gemm(10.0, f32::INFINITY, f32::INFINITY, 80e3), gemm(f32::NAN, f32::NAN, f32::NAN, f32::NAN));
        let f16 = || (Compute::F16, vec![overflows.clone(), spoilt.clone(), spoilt.clone()], 1);
        let statuses = |image: Image| image.headroom.iter().map(|headroom| headroom.status).collect::<Vec<_>>();
        assert_eq!(statuses(judged(vec![f16()])), [Status::Overflows, Status::NotMeasured, Status::NotMeasured]);
        let f32 = (Compute::F32, vec![overflows.clone(), gemm(1.0, 1.0, 1.0, 2.0), overflows.clone()], 0);
        assert_eq!(statuses(judged(vec![f16(), f32])), [Status::Overflows, Status::Fits, Status::Overflows]);
    }

    #[test]
    fn a_finite_f16_lane_outranks_the_judgement_but_is_not_safe() {
        let f32 = || (Compute::F32, vec![gemm(10.0, 66e3, f32::INFINITY, 80e3)], 0);
        assert_eq!(judged(vec![f32()]).verdict, Some(Verdict::Overflows));
        let both = judged(vec![(Compute::F16, vec![gemm(10.0, 65e3, 65e3, 80e3)], 0), f32()]);
        assert_eq!((both.verdict, both.first_overflow), (Some(Verdict::Marginal), None));
    }

    #[test]
    fn an_overflow_that_never_reaches_the_output_is_marginal() {
        let image = judged(vec![(Compute::F16, vec![gemm(10.0, f32::INFINITY, f32::INFINITY, 80e3)], 0)]);
        assert_eq!((image.verdict, image.contained.is_some(), image.clamped), (Some(Verdict::Marginal), true, false));
    }

    #[test]
    fn a_clamp_leaves_an_overflow_one_unless_the_model_itself_cuts_there() {
        for (limit, verdict) in [(Limit::Clamp, Verdict::Overflows), (Limit::Clip, Verdict::Marginal)] {
            let check = RangeCheck { limit: Some(limit), ..gemm(10.0, 70e3, f32::INFINITY, 80e3) };
            let image = judged(vec![(Compute::F32, vec![check], 0)]);
            assert_eq!((image.verdict, image.clamped, image.first_overflow), (Some(verdict), true, None));
        }
    }

    #[test]
    fn what_was_not_measured_is_not_safe() {
        assert_eq!(judged(vec![(Compute::Bf16, vec![], 0)]).verdict, None);
        assert_eq!(judged(vec![(Compute::F16, vec![gemm(f32::NAN, f32::NAN, f32::NAN, f32::NAN)], 0)]).verdict, None);
        assert_eq!(
            judged(vec![(Compute::F16, vec![RangeCheck::wide(String::new(), [1.0, f32::NAN])], 0)]).verdict,
            None
        );
        assert_eq!(judged(vec![(Compute::F16, vec![gemm(1.0, 1.0, 1.0, 2.0)], 1)]).verdict, None);
    }
}
