//! From the facts about a wrong result to what is wrong with it, and to a case for ggml's own tests.

use vdiag_record::{Evidence, Extent, Fault, FaultKind, ModelPart, Number, TensorShape, WrongResult};

use crate::event::{TensorEvent, WrongEvent};

pub(crate) fn judge(event: WrongEvent, part: ModelPart, evidence: Evidence) -> Fault {
    let shape_of = |tensor: &TensorEvent| TensorShape {
        name: tensor.name.clone(),
        stored: tensor.stored.clone(),
        shape: tensor.shape,
    };
    let factor = event.factor.map(|(size, is_negative)| Number(if is_negative { -size.value() } else { size.value() }));
    let wrong_result = WrongResult {
        limit: event.limit.number(),
        result: shape_of(&event.result),
        operands: event.operands.iter().flatten().map(shape_of).collect(),
        rows_compared: event.rows,
        wrong_rows: wrong_rows(&event),
        wrong_columns: if factor.is_some() { Extent::All } else { wrong_columns(&event) },
        factor,
        test_line: test_line(&event),
        fused: event.fused,
        saved_in: None,
    };
    Fault {
        kind: FaultKind::WrongResult,
        evidence,
        part,
        op: event.op,
        node: event.node,
        weight: event.weight,
        nearest_weight: event.nearest_weight,
        backend: event.backend,
        output_max: event.output.number(),
        error: Some(event.error.number()),
        wrong_result: Some(wrong_result.into()),
        ..Fault::default()
    }
}

fn wrong_rows(event: &WrongEvent) -> Extent {
    match event.wrong_rows {
        count if count == event.rows => Extent::All,
        // The first tokens may have too little energy to show a fault that every row has.
        count if count > event.rows - event.rows / 8 => Extent::Some(count),
        count if count == event.last_rows => Extent::Last(count),
        count if count == event.first_rows => Extent::First(count),
        count => Extent::Some(count),
    }
}

fn wrong_columns(event: &WrongEvent) -> Extent {
    let is_an_edge = |count: u64| (1..=event.result.shape[0] / 2).contains(&count);
    match (event.first_columns, event.last_columns) {
        (_, last) if is_an_edge(last) => Extent::Last(last),
        (first, _) if is_an_edge(first) => Extent::First(first),
        _ => Extent::All,
    }
}

/// `None` for what the file cannot say: several nodes, or an operand after one that is missing.
fn test_line(event: &WrongEvent) -> Option<String> {
    let operands: Vec<&TensorEvent> = event.operands.iter().map_while(Option::as_ref).collect();
    if !event.fused.is_empty() || operands.len() < event.operands.iter().flatten().count() {
        return None;
    }
    let mut numbers = vec![i128::from(event.op_number), event.result.type_number.into()];
    numbers.extend(event.result.shape.map(i128::from));
    numbers.push(event.parameters.len() as i128);
    numbers.extend(event.parameters.iter().copied().map(i128::from));
    numbers.push(operands.len() as i128);
    for operand in operands {
        numbers.push(operand.type_number.into());
        numbers.extend(operand.shape.into_iter().chain(operand.strides).map(i128::from));
    }
    Some(numbers.iter().map(|number| format!("{number} ")).collect::<String>() + "-")
}
