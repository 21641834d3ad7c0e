//! From the lanes' meters to each GEMM's headroom and the image's verdict.

use vdiag_numerics::max_abs;
use vdiag_record::{Gemm, Headroom, Image, InF16, Lane, Number, Overflow, Part, Status, Verdict};

use crate::Compute;

/// A partial sum is named only if it is clearly above the result. By rounding alone it is often a little above.
const CLEARLY_ABOVE: f32 = 1.02;

/// Fills in `headroom`, `first_overflow` and `verdict`. Values from `watched_level` up are marginal.
pub(crate) fn judge(image: &mut Image, watched_level: f32) {
    // The f16 lane decides. Without it, the judgement on the f32 lane's input does.
    let witnesses: Vec<&Lane> =
        [Compute::F16, Compute::F32].iter().filter_map(|lane| image.lanes.get(lane.name())).collect();
    let Some(&decider) = witnesses.first() else { return };
    let of_gemm = |(index, gemm): (usize, &Gemm)| {
        headroom(&gemm.name, witnesses.iter().map(|lane| &lane.gemms[index]), watched_level)
    };
    image.headroom = decider.gemms.iter().enumerate().map(of_gemm).collect();
    image.first_overflow = decider.gemms.iter().find_map(|gemm| gemm.in_f16.as_ref()?.overflow.clone());

    let statuses = || image.headroom.iter().map(|headroom| headroom.status);
    image.verdict = if image.first_overflow.is_some() {
        Some(Verdict::Overflows)
    } else if decider.first_non_finite().is_some() || statuses().any(|status| status == Status::NotMeasured) {
        // Something other than an f16 product went non-finite, so what followed it was not tested.
        None
    } else if statuses().all(|status| status == Status::Fits) {
        Some(Verdict::Safe)
    } else {
        Some(Verdict::Marginal)
    };
}

/// One GEMM's headroom, from each lane that brought it finite input.
fn headroom<'a>(name: &str, lanes: impl Iterator<Item = &'a Gemm>, watched_level: f32) -> Headroom {
    let evidence: Vec<(&Gemm, &InF16)> = lanes
        .filter_map(|gemm| Some((gemm, gemm.in_f16.as_ref()?)))
        .filter(|(gemm, in_f16)| gemm.input_max.0.is_finite() || in_f16.overflow.is_some())
        .collect();
    if evidence.is_empty() {
        return Headroom {
            gemm: name.into(),
            max_abs: Number(f32::NAN),
            bound: Number(f32::NAN),
            ..Headroom::default()
        };
    }
    let largest = |value: fn(&(&Gemm, &InF16)) -> f32| evidence.iter().map(value).fold(0.0, max_abs);
    let bound = Number(largest(|(_, in_f16)| in_f16.bound.0));
    if let Some(&Overflow { cause, size, .. }) = evidence.iter().find_map(|(_, in_f16)| in_f16.overflow.as_ref()) {
        return Headroom { gemm: name.into(), status: Status::Overflows, part: cause, max_abs: size, bound };
    }

    let (input, output) = (largest(|(gemm, _)| gemm.input_max.0), largest(|(gemm, _)| gemm.output_max.0));
    let sums = max_abs(output, largest(|(_, in_f16)| in_f16.partial_max.unwrap_or_default().0));
    let (part, peak) = match () {
        () if input > sums => (Part::Input, input),
        () if sums > output * CLEARLY_ABOVE => (Part::PartialSum, sums),
        () => (Part::Output, sums),
    };
    let status = match () {
        () if evidence.iter().any(|(_, in_f16)| in_f16.may_overflow) => Status::DependsOnOrder,
        () if peak < watched_level => Status::Fits,
        () => Status::NearCeiling,
    };
    Headroom { gemm: name.into(), status, part, max_abs: Number(peak), bound }
}

#[cfg(test)]
mod tests {
    use vdiag_record::Stage;

    use super::*;

    fn gemm(input: f32, output: f32, partial: f32, bound: f32) -> Gemm {
        let overflow =
            (input.is_finite() && !partial.is_finite()).then(|| Overflow { size: Number(70e3), ..Overflow::default() });
        let in_f16 = InF16 {
            partial_max: Some(Number(partial)),
            bound: Number(bound),
            may_overflow: bound.is_nan() || bound >= 65_520.0,
            exact_rows: 0,
            overflow,
        };
        Gemm { input_max: Number(input), output_max: Number(output), in_f16: Some(in_f16), ..Gemm::default() }
    }

    fn judged(lanes: Vec<(&str, Vec<Gemm>)>) -> Image {
        let lanes = lanes.into_iter().map(|(name, gemms)| (name.into(), Lane { gemms, ..Lane::default() }));
        let mut image = Image { lanes: lanes.collect(), ..Image::default() };
        judge(&mut image, 49_128.0);
        image
    }

    #[test]
    fn each_value_that_must_fit_can_make_an_image_marginal() {
        for (gemm, status, part, verdict) in [
            (gemm(10.0, 49e3, 49e3, 65e3), Status::Fits, Part::Output, Verdict::Safe),
            (gemm(50e3, 10.0, 10.0, 20.0), Status::NearCeiling, Part::Input, Verdict::Marginal),
            (gemm(10.0, 50e3, 50.1e3, 60e3), Status::NearCeiling, Part::Output, Verdict::Marginal),
            (gemm(10.0, 10e3, 50e3, 60e3), Status::NearCeiling, Part::PartialSum, Verdict::Marginal),
            (gemm(10.0, 10e3, 10e3, 66e3), Status::DependsOnOrder, Part::Output, Verdict::Marginal),
        ] {
            let image = judged(vec![("f16", vec![gemm])]);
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
        let f16 = || ("f16", vec![overflows.clone(), spoilt.clone(), spoilt.clone()]);
        let statuses = |image: Image| image.headroom.iter().map(|headroom| headroom.status).collect::<Vec<_>>();
        assert_eq!(statuses(judged(vec![f16()])), [Status::Overflows, Status::NotMeasured, Status::NotMeasured]);
        let f32 = ("f32", vec![overflows.clone(), gemm(1.0, 1.0, 1.0, 2.0), overflows.clone()]);
        assert_eq!(statuses(judged(vec![f16(), f32])), [Status::Overflows, Status::Fits, Status::Overflows]);
    }

    #[test]
    fn a_finite_f16_lane_outranks_the_judgement_but_is_not_safe() {
        let f32 = || ("f32", vec![gemm(10.0, 66e3, f32::INFINITY, 80e3)]);
        assert_eq!(judged(vec![f32()]).verdict, Some(Verdict::Overflows));
        let both = judged(vec![("f16", vec![gemm(10.0, 65e3, 65e3, 80e3)]), f32()]);
        assert_eq!((both.verdict, both.first_overflow), (Some(Verdict::Marginal), None));
    }

    #[test]
    fn what_was_not_measured_is_not_safe() {
        assert_eq!(judged(vec![("bf16", vec![Gemm::default()])]).verdict, None);
        assert_eq!(judged(vec![("f16", vec![gemm(f32::NAN, f32::NAN, f32::NAN, f32::NAN)])]).verdict, None);
        let mut image = judged(vec![("f16", vec![gemm(1.0, 1.0, 1.0, 2.0)])]);
        image.lanes.get_mut("f16").unwrap().stages.push(Stage { non_finite: 1, ..Stage::default() });
        judge(&mut image, 49_128.0);
        assert_eq!(image.verdict, None);
    }
}
