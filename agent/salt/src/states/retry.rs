//! The `retry` that any state may carry.
//!
//! Copies `State.verify_retry_data` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/state.py>

use std::time::Duration;

use plimsoll_core::engine::Retry;

use super::DeclaredState;
use crate::python::{Dict, Value};

/// Keeps sums of options from overflowing.
const MAX_OPTION: i64 = 1 << 20;

/// `None` if the state is tried only once.
pub fn read(state: &mut DeclaredState<'_, '_>) -> Option<Retry> {
    let options = match state.params.take("retry") {
        Value::Dict(options) => options.copy(),
        Value::None | Value::Bool(false) => return None,
        _ => Dict::default(),
    };

    let attempts = take_number(&options, "attempts", 2);
    let interval = take_number(&options, "interval", 30);
    let splay = take_number(&options, "splay", 0);
    let until = take_number(&options, "until", 1) != 0;
    for key in options.keys() {
        state.warn(
            "retry",
            &format!("has no option `{key}`, so Salt ignores it"),
        );
    }

    let delay = if splay == 0 {
        0
    } else {
        spread(&state.tree.id()) % (splay + 1)
    };
    Some(Retry {
        attempts,
        interval: Duration::from_secs((interval + delay).into()),
        until,
    })
}

/// As in Salt, an option of the wrong type has its default.
fn take_number(options: &Dict, key: &str, default: u32) -> u32 {
    match options.remove(&key.into()).map(|value| value.int()) {
        Some(Ok(number)) => number.clamp(0, MAX_OPTION) as u32,
        _ => default,
    }
}

/// Salt's splay is random. It only has to differ between machines.
fn spread(minion_id: &str) -> u32 {
    minion_id.bytes().fold(0, |sum: u32, byte| {
        sum.wrapping_mul(31).wrapping_add(byte.into())
    })
}
